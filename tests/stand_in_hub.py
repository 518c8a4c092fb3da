"""A Hugging Face hub on a loopback port, with a cache of its own, and tiny models to put on it."""

import hashlib
import json
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from fewshot_toy import SENTENCE_MODEL
from huggingface_hub import constants
from safetensors.torch import load_file, save_file

POOLING = {"word_embedding_dimension": 16, "pooling_mode_mean_tokens": True}


def sentence_model(folder, scale=1.0):
    """The committed transformer, with its weights scaled, and a pooling module."""
    shutil.copytree(SENTENCE_MODEL, folder)
    weights = load_file(SENTENCE_MODEL / "model.safetensors")
    save_file({key: scale * each for key, each in weights.items()}, folder / "model.safetensors")
    modules = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (path, kind) in enumerate([("", "Transformer"), ("1_Pooling", "Pooling")])
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps(POOLING))
    return folder


class Hub(ThreadingHTTPServer):
    def __init__(self, cache):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.cache, self.revisions, self.requests, self.broken = cache, {}, [], set()

    def push(self, name, folder, branch="main"):
        """Gives the new commit."""
        commit = hashlib.sha1(f"{name} {len(self.revisions)}".encode()).hexdigest()
        paths = [path for path in folder.rglob("*") if path.is_file()]
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        self.revisions[name, branch] = self.revisions[name, commit] = commit, files
        return commit

    def forget(self):
        """As on another machine."""
        for path in self.cache.glob("*/snapshots"):
            shutil.rmtree(path)
            shutil.rmtree(path.with_name("refs"), ignore_errors=True)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        path = self.path.partition("?")[0].removeprefix("/api/models").strip("/").split("/")
        verbs = [i for i, part in enumerate(path) if part in ("revision", "tree", "resolve")]
        cut = min(verbs, default=len(path))
        verb, revision, *file = path[cut:] or ("revision", "main")
        name, file = "/".join(path[:cut]), "/".join(file)
        if (name, revision) not in self.server.revisions:
            return self.answer(404, {"X-Error-Code": "RepoNotFound"})
        commit, files = self.server.revisions[name, revision]
        if verb == "revision":
            return self.answer(200, {}, json.dumps({"id": name, "sha": commit}).encode())
        if verb == "tree":
            tree = [{"type": "file", "path": f, "size": len(files[f]), "oid": "0"} for f in files]
            return self.answer(200, {}, json.dumps(tree).encode())
        if file in self.server.broken:
            return self.answer(400, {})
        digest = hashlib.sha256 if file.endswith(".safetensors") else hashlib.sha1
        etag = digest(files[file]).hexdigest()
        return self.answer(200, {"X-Repo-Commit": commit, "ETag": etag}, files[file])

    do_HEAD = do_GET

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for header in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@contextmanager
def running(cache):
    with Hub(cache) as hub, pytest.MonkeyPatch.context() as patch:
        endpoint = f"http://127.0.0.1:{hub.server_port}"
        patch.setattr(constants, "ENDPOINT", endpoint)
        patch.setattr("huggingface_hub.hf_api.api.endpoint", endpoint)
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        patch.setattr(constants, "HF_HUB_CACHE", str(cache))
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        patch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        patch.delenv("SENTENCE_TRANSFORMERS_HOME", raising=False)
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
