"""Writes a bundle, the folder with a copy of its encoder that fastfs 0.1.0 could save."""

from unittest import mock

from fastfs.classify import saved_encoder


def bundle(classifier, folder):
    with mock.patch.object(saved_encoder, "is_bundled", return_value=True):
        classifier.save(folder, keep_previous=True)
