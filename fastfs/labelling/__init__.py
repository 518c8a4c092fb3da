"""The spreadsheet's round trip: fit a classifier to a file, label others, and learn corrections.

See docs/classifying.md. A file or an option that cannot be used raises `InputError`.
"""

from fastfs.labelling.descriptions import read_descriptions
from fastfs.labelling.folder import ClassifierFolder
from fastfs.labelling.labelled import LabelReader

__all__ = ["ClassifierFolder", "LabelReader", "read_descriptions"]
