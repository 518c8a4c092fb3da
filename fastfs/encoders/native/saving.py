"""Writing a tuned model as an ordinary sentence-transformers folder."""

import fnmatch
import json
from pathlib import Path
from typing import Any

from fastfs import storage
from fastfs.encoders.folders import model_files
from fastfs.encoders.native.folder import MODULES_FILE, POOLING_FLAGS, PROMPTS_FILE, Description
from fastfs.encoders.native.weights import Checkpoint
from fastfs.errors import InputError
from fastfs.ops.encoder.spec import Spec
from fastfs.text import hub

_PROMPT_NAME = "tuned"


class FolderTemplate:
    """All of a model's files but its weights. They are read now, since the folder may not last."""

    def __init__(self, folder: Path, model: Description, prompt: str) -> None:
        """`prompt` is the text that is to go before each text by default."""
        self._source = folder
        files = [
            each for each in model_files(folder) if each.suffix not in (".safetensors", ".bin")
        ]
        with hub.reporting(f"cannot read the model in {folder}"):
            self._files = {self._name(each): each.read_bytes() for each in files}
        # Or transformers would round the weights to the type in which they were first stored.
        config = self._name(model.transformer / "config.json")
        self._change(config, dtype="float32", torch_dtype="float32")
        if MODULES_FILE not in self._files:
            self._list_modules(model.spec)
        prompts = model.prompts.prompts
        if prompt != (prompts.get(model.prompts.default_prompt_name or "") or ""):
            name = next((key for key, text in prompts.items() if text == prompt), _PROMPT_NAME)
            # encode_query and encode_document take these names, even where they are empty.
            unset = [key for key in ("query", "document") if not prompts.get(key)]
            prompts = prompts | dict.fromkeys([*unset, name], prompt)
            self._change(PROMPTS_FILE, prompts=prompts, default_prompt_name=name)

    def write(self, out: Path, checkpoint: Checkpoint) -> None:
        """`out` appears whole or not at all."""
        from safetensors.torch import save

        with storage.atomic_folder(out) as draft:
            files = self._files | {
                self._name(path): save(tensors, {"format": "pt"})
                for path, tensors in checkpoint.files.items()
            }
            for name, content in files.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(content)

    def _name(self, path: Path) -> str:
        if not path.is_relative_to(self._source) or ".." in path.relative_to(self._source).parts:
            raise InputError(f"the {MODULES_FILE} in {self._source} names a folder outside it")
        return path.relative_to(self._source).as_posix()

    def _change(self, name: str, **settings: Any) -> None:
        self._put(name, json.loads(self._files.get(name, b"{}")) | settings)

    def _put(self, name: str, content: Any) -> None:
        self._files[name] = json.dumps(content, indent=2).encode()

    def _list_modules(self, spec: Spec) -> None:
        """A bare transformer has a default pooling, and no settings of a sentence model count."""
        modules = {"Transformer": "", "Pooling": "1_Pooling"}
        listing = [
            {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for i, (kind, path) in enumerate(modules.items())
        ]
        self._put(MODULES_FILE, listing)
        flags = {f"pooling_mode_{flag}": key == spec.pooling for key, flag in POOLING_FLAGS.items()}
        self._put("1_Pooling/config.json", {"word_embedding_dimension": spec.hidden} | flags)
        for name in [PROMPTS_FILE, *fnmatch.filter(self._files, "sentence_*_config.json")]:
            self._files.pop(name, None)
