"""A classifier as a folder: saving, exporting and loading it, and removing texts from it."""

from fastfs.classify.saving.bundles import PREVIOUS
from fastfs.classify.saving.folders import check_export, export, load, remove, save
from fastfs.classify.saving.format import KIND, check_kind

__all__ = ["KIND", "PREVIOUS", "check_export", "check_kind", "export", "load", "remove", "save"]
