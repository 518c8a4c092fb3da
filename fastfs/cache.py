"""Where fastfs keeps what it can make or fetch again."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """The folder that FASTFS_CACHE names, or else fastfs's own in the user's cache."""
    import pooch

    return Path(os.environ.get("FASTFS_CACHE") or pooch.os_cache("fastfs"))
