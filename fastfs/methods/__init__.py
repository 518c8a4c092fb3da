"""What is meta-trained and compared."""

import importlib
import pkgutil

from fastfs.methods.corpus import EmbeddedCorpus
from fastfs.methods.signatures.model import Signatures
from fastfs.methods.signatures.plus import SignaturesPlus
from fastfs.methods.source import SourcePool

__all__ = ["EmbeddedCorpus", "Signatures", "SignaturesPlus", "SourcePool"]

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):  # each registers its methods
    importlib.import_module(_module.name)
