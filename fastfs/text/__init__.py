"""Text in and out: file readers, class splits, tokenising, ragged corpora and word vectors.

A text is a string or a list of tokens. A file that cannot be used raises `InputError`. See
docs/data.md for the formats and their limits.
"""

from fastfs.text.corpus import Corpus
from fastfs.text.documents import Documents, read_documents
from fastfs.text.splits import ClassSplit, random_split, read_split
from fastfs.text.streams import read_lines
from fastfs.text.tables.spreadsheet import write_csv
from fastfs.text.tokenizer import Tokenizer
from fastfs.text.vectors.sources import VectorSource, open_vectors
from fastfs.text.vectors.table import Vectors

__all__ = [
    "ClassSplit",
    "Corpus",
    "Documents",
    "Tokenizer",
    "VectorSource",
    "Vectors",
    "open_vectors",
    "random_split",
    "read_documents",
    "read_lines",
    "read_split",
    "write_csv",
]
