"""A transformer and its tokenizer, from a folder or the hub, and back into a folder."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastfs import storage
from fastfs.encoders.folders import find_model
from fastfs.encoders.library import load_whole
from fastfs.errors import InputError
from fastfs.text import hub
from fastfs.text.files.streams import read_json

_GENERATION = "generation_config.json"
_SENTENCE_FILES = ("modules.json", "config_sentence_transformers.json")


@dataclass(frozen=True)
class Pretrained:
    """`modules` are a sentence model's folders within `source`, the transformer's first."""

    model: Any
    tokenizer: Any
    source: Path
    modules: list[str]

    @classmethod
    def load(cls, name: str) -> "Pretrained":
        """With the head that it was saved with."""
        import transformers

        found = find_model(name)
        with hub.reporting(f"cannot load the transformer {name}"), hub.without_progress_bars():
            listing = found.path / _SENTENCE_FILES[0]
            modules = [each["path"] for each in read_json(listing)] if listing.is_file() else [""]
            if any(Path(each).is_absolute() or ".." in Path(each).parts for each in modules):
                raise InputError(f"its {listing.name} names a folder outside the model")
            folder = str(found.path / modules[0])
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            kind = getattr(transformers, (config.architectures or ["AutoModel"])[0])
            if found.commit and issubclass(kind, transformers.GenerationMixin):
                hub.fetch(name, [_GENERATION], lambda cached: (cached / _GENERATION).is_file())
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            return cls(load_whole(kind, folder), tokenizer, found.path, modules)

    def save(self, out: Path) -> None:
        """`out` appears whole or not at all."""
        check_destination(out)
        with hub.reporting(f"cannot save to {out}"), hub.without_progress_bars():
            out = out.resolve()
            out.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=out.parent, prefix=".fastfs-") as temporary:
                draft = Path(temporary, "model")
                self.model.save_pretrained(draft / self.modules[0])
                self.tokenizer.save_pretrained(draft / self.modules[0])
                for file in self._sentence_files():
                    copy = draft / file.relative_to(self.source)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)
                draft.replace(out)

    def _sentence_files(self) -> list[Path]:
        found = [self.source / name for name in _SENTENCE_FILES]
        found += (self.source / self.modules[0]).glob("sentence_*_config.json")
        found += [file for each in self.modules[1:] for file in (self.source / each).rglob("*")]
        return [file for file in found if file.is_file()]


def check_destination(out: Path) -> None:
    """Another model's files, left beside the new ones, might be loaded in their place."""
    storage.check_folder(out)
    if out.is_dir() and any(out.iterdir()):
        raise InputError(f"cannot save to {out}: it is not empty; choose a new folder")
