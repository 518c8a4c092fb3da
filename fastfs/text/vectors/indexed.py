"""Word vectors that are looked up again and again, without reading their file each time."""

import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from fastfs.errors import InputError
from fastfs.text.tables.columns import log
from fastfs.text.vectors.sources import VectorSource, _FileSource
from fastfs.text.vectors.word2vec import VectorFile, VectorRow

_KEPT_FROM_BYTES = 2**25  # a smaller file is indexed in well under a second
_VERSION = 1


def indexed(source: VectorSource, cache: Path) -> VectorSource:
    """Make a file of vectors quick to look up. A large one's index is kept in `cache`."""
    if isinstance(source, _FileSource):
        path = Path(source.name)
        large = path.stat().st_size >= _KEPT_FROM_BYTES
        kept = cache / f"{_VERSION}-{source.fingerprint}.sqlite" if large else None
        source._file = _IndexedFile(path, kept)
    return source


def source_files(source: VectorSource) -> list[Path]:
    """List the files that a source's fingerprint covers."""
    return source._files


class _IndexedFile(VectorFile):
    """A vector file whose rows are copied into SQLite, with their numbers still unparsed."""

    def __init__(self, path: Path, kept: Path | None) -> None:
        super().__init__(path)
        self._kept = kept

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_index"}

    def rows(self, words: Sequence[str] | None = None) -> Iterator[VectorRow]:
        if words is None or self._index is None:
            return super().rows(words)
        return self._index.execute(
            "SELECT place, word, numbers FROM rows"
            " WHERE key IN (SELECT value FROM json_each(?)) ORDER BY place",
            [json.dumps([_key(word) for word in words])],
        )

    @cached_property
    def _index(self) -> sqlite3.Connection | None:
        """The index; None if there is no room, or a row is damaged, which may never matter."""
        with suppress(InputError, sqlite3.Error):
            if self._kept:
                with suppress(OSError, sqlite3.Error):  # such as a cache that is read-only
                    return self._kept_index(self._kept)
            return self._filled(sqlite3.connect("", check_same_thread=False))  # a temporary file
        return None

    def _kept_index(self, path: Path) -> sqlite3.Connection:
        import filelock

        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    self._write(path)
        index = sqlite3.connect(
            f"{path.absolute().as_uri()}?immutable=1", uri=True, check_same_thread=False
        )
        index.execute("SELECT place FROM rows WHERE key = ''")
        return index

    def _write(self, path: Path) -> None:
        log.warning("indexing %s once, in %s, which you may delete", self.path, path)
        draft = path.with_suffix(".tmp")
        try:
            draft.unlink(missing_ok=True)
            with closing(sqlite3.connect(draft)) as index:
                self._filled(index)
            os.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)

    def _filled(self, index: sqlite3.Connection) -> sqlite3.Connection:
        index.executescript(
            "PRAGMA page_size = 65536; PRAGMA journal_mode = OFF;"
            "CREATE TABLE rows (key TEXT, place INTEGER PRIMARY KEY, word TEXT, numbers BLOB);"
            "CREATE INDEX keys ON rows (key);"
        )
        with index:
            rows = ((_key(row[1]), *row) for row in VectorFile.rows(self))
            index.executemany("INSERT INTO rows VALUES (?, ?, ?, ?)", rows)
        return index


def _key(word: str) -> str:
    return word.strip().lower()
