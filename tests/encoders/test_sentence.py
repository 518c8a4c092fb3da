import shutil
import socket

import huggingface_hub.constants
import pytest
import torch
from fewshot_toy import SENTENCE_MODEL

from fastfs.encoders.sentence import SentenceEncoder
from fastfs.errors import InputError


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("used the network"))


def test_any_text_gets_its_own_row():
    encoder = SentenceEncoder(SENTENCE_MODEL)
    texts = ["filler1", "", "filler2 " * 10**6, "日本語 😀", "filler1", "filler2 " * 40]
    found = encoder.encode(texts)
    assert found.dtype == torch.float32 and encoder.encode([]).shape == (0, 16)
    torch.testing.assert_close(found, torch.cat([encoder.encode([text]) for text in texts]))
    torch.testing.assert_close(found[2], found[5])  # both are cut at 32 tokens


def test_a_cached_model_needs_no_network_and_has_the_folders_fingerprint(tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--owner--tiny", "0" * 40
    shutil.copytree(SENTENCE_MODEL, repository / "snapshots" / commit)
    for path in (repository / "refs/main", repository / ".no_exist" / commit / "modules.json"):
        path.parent.mkdir(parents=True)
        path.write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    cached = SentenceEncoder("owner/tiny")
    assert cached.name == "owner/tiny"
    assert cached.fingerprint == SentenceEncoder(SENTENCE_MODEL).fingerprint


def test_what_is_no_model_is_named(tmp_path):
    with pytest.raises(InputError, match="not a folder or a hub name"):
        SentenceEncoder(tmp_path / "absent")
    with pytest.raises(InputError, match="cannot load the sentence model"):
        SentenceEncoder(tmp_path)
