import hashlib
import http.server
import os
import threading
from functools import partial

import pytest

from fastfs.errors import InputError
from fastfs.text import datasets, read_documents


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder that a loopback server offers in place of the owner's address."""
    folder = tmp_path / "served"
    folder.mkdir()
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(datasets, "BANKING77_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("FASTFS_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


def test_demo_sample(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "demo").mkdir()  # such as an output folder
    documents = read_documents("demo")
    assert documents.labels.bincount().tolist() == [25] * 30
    assert len({text.lower() for text in documents.texts}) == 750


def test_banking77_is_downloaded_once(served, monkeypatch):
    for part in ("train", "test"):
        data = f"text,category\nfrom {part},x\n".encode()
        (served / f"{part}.csv").write_bytes(data)
        monkeypatch.setitem(datasets.BANKING77_SHA256, part, hashlib.sha256(data).hexdigest())
    assert read_documents("banking77").texts == ["from train", "from test"]
    (served / "test.csv").unlink()
    assert read_documents("banking77:test").texts == ["from test"]


def test_the_owners_files_match_the_checksums(served, data_dir):
    for name in ("train.csv", "test.csv"):
        (served / name).symlink_to(data_dir.absolute() / "classification/banking77" / name)
    documents = read_documents("banking77")
    assert (len(documents), len(documents.classes)) == (13_083, 77)


def test_a_failed_or_altered_download_is_refused(served):
    with pytest.raises(InputError, match=r"cannot download .*train\.csv"):
        read_documents("banking77")
    (served / "train.csv").write_text("text,category\naltered,x\n")
    with pytest.raises(InputError, match="checksum"):
        read_documents("banking77")
    assert not os.listdir(served.parent / "cache")
