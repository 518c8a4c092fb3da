"""Writes a bundle, the folder with a copy of its encoder that fastfs 0.1.0 could save."""

from pathlib import Path
from unittest import mock


def bundle(classifier, folder):
    encoder = classifier._model.encoder
    with mock.patch.object(type(encoder), "bundled_in", Path(encoder.name)):
        classifier.save(folder, keep_previous=True)
