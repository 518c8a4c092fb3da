"""Data sets that are known by name."""

import os
from pathlib import Path

from fastfs.cache import cache_folder
from fastfs.errors import InputError
from fastfs.storage import PathLike

# Casanueva et al. (2020), CC BY 4.0, from PolyAI's repository at a fixed commit.
BANKING77_URL = (
    "https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/"
    "57ec275d8078af65b7731c2a98be812d844a6d6b/banking_data/"
)
BANKING77_SHA256 = {
    "train": "b06e26ac675513959a63135f11b94ea7786ed02da65db93a5650d8838cbc664b",
    "test": "d12d6e3bc4c3103966ae786dc435913c0c563dfa328f5a3646d0e62cfeeb474d",
}
NAMES = ("demo", "banking77", "banking77:train", "banking77:test")


def files_of(source: PathLike, encoding: str) -> tuple[list[PathLike], str]:
    """Give a file, or those of one of `NAMES`, and their encoding. Downloads on first use."""
    if (name := os.fspath(source)) not in NAMES or os.path.isfile(name):
        return [source], encoding
    if name == "demo":  # model-written support messages: 30 intents of 25
        return [Path(__file__).with_name("demo.csv")], "utf-8"
    return [_fetch_banking77(part) for part in name.split(":")[1:] or BANKING77_SHA256], "utf-8"


def _fetch_banking77(part: str) -> Path:
    import pooch

    url, name = f"{BANKING77_URL}{part}.csv", f"banking77-{part}.csv"
    cache = pooch.create(cache_folder(), BANKING77_URL)
    cache.registry[name], cache.urls[name] = f"sha256:{BANKING77_SHA256[part]}", url
    try:
        return Path(cache.fetch(name))
    except ValueError as error:
        raise InputError(f"{url} does not match its checksum, so it was discarded") from error
    except OSError as error:
        raise InputError(
            f"cannot download {url} ({type(error).__name__}); "
            f"save it as {cache.abspath / name}, or give a copy's path"
        ) from error
