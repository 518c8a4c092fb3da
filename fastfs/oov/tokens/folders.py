"""A transformer and its tokenizer, from a folder or the hub, and back into a folder."""

import re
import shutil
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fastfs import storage
from fastfs.encoders.folders import find_model, model_files
from fastfs.errors import InputError
from fastfs.oov.hice.pace import log
from fastfs.oov.tokens.adding import add_tokens
from fastfs.text import hub
from fastfs.text.streams import read_json

_GENERATION = "generation_config.json"
_SENTENCE_FILES = ("modules.json", "config_sentence_transformers.json")


@dataclass(frozen=True)
class Pretrained:
    """A transformer with all that must be saved beside it.

    `modules` are a sentence model's folders within `source`, the transformer's first.
    `unused` are the source's weights that the model's class has no place for, as BERT's pooler.
    """

    model: Any
    unused: dict[str, Tensor]
    tokenizer: Any
    source: Path
    modules: list[str]

    @classmethod
    def load(cls, name: str) -> "Pretrained":
        """Load a model with the head that it was saved with."""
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
            return cls(*_load_weights(kind, Path(folder)), tokenizer, found.path, modules)

    def save(self, out: Path) -> None:
        """Write the new or empty folder `out`, which appears whole or not at all."""
        with (
            storage.atomic_folder(out) as draft,
            hub.reporting(f"cannot save to {out}"),
            hub.without_progress_bars(),
        ):
            weights = self.model.state_dict() | self.unused
            self.model.save_pretrained(draft / self.modules[0], state_dict=weights)
            self.tokenizer.save_pretrained(draft / self.modules[0])
            for file in self._sentence_files():
                copy = draft / file.relative_to(self.source)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)

    def _sentence_files(self) -> list[Path]:
        found = [self.source / name for name in _SENTENCE_FILES]
        found += (self.source / self.modules[0]).glob("sentence_*_config.json")
        found += [file for each in self.modules[1:] for file in (self.source / each).rglob("*")]
        return [file for file in found if file.is_file()]


def _load_weights(kind: Any, folder: Path) -> tuple[Any, dict[str, Tensor]]:
    """The model, and the weights that it does not use. One with a row per token would go stale."""
    from transformers import AutoModel, modeling_utils

    # A config may name a head that was not saved, as all-mpnet-base-v2's does.
    for each in dict.fromkeys([kind, AutoModel]):
        with _without_reports():
            model, report = each.from_pretrained(
                folder, local_files_only=True, output_loading_info=True
            )
        if not (absent := sorted(k for k in report["missing_keys"] if not k.startswith("pooler"))):
            break
    else:
        raise InputError(f"the weights in {folder} lack {absent[0]}; fetch or save the model again")
    names, tokens = set(report["unexpected_keys"]), len(model.get_input_embeddings().weight)
    files = model_files(folder, sentences=False) if names else []
    return model, {
        name: tensor.clone(memory_format=torch.contiguous_format)
        for file in files
        if file.suffix != ".json"
        for name, tensor in modeling_utils.load_state_dict(str(file)).items()
        if name in names and tokens not in tensor.shape
    }


@contextmanager
def _without_reports() -> Iterator[None]:
    """transformers would warn of the very weights that are dealt with here."""
    from transformers.utils import logging

    level = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)


def save_with_tokens(
    name: str, out: Path, words: list[str], texts: Iterable[str], limit: int, device: torch.device
) -> tuple[dict[str, int], int, int]:
    """Save the model `name` in `out`, with a token for each word, from up to `limit` of its uses.

    Returns the words' ids, the number of tokens that there were, and the number that were added.
    """
    storage.check_empty(out)
    texts = list(texts)
    words = [_as_in_the_text(word, texts) for word in words]
    loaded = Pretrained.load(name)
    before = len(loaded.tokenizer)
    log.info("Inferring the new rows.")
    ids = add_tokens(loaded.model.to(device), loaded.tokenizer, words, texts, max_contexts=limit)
    loaded.save(out)
    return ids, before, len(loaded.tokenizer) - before


def _as_in_the_text(word: str, texts: list[str]) -> str:
    """The word with its accents as the text has them. A table's row, such as zorb,4, is refused."""
    if not unicodedata.is_normalized("NFC", word) and not any(word in text for text in texts):
        word = unicodedata.normalize("NFC", word)
    suspect = re.search(r"[,;|]|\S {2,}\S|^([-*•#]|\d+[.)]) ", word)
    if suspect and not any(word.lower() in text.lower() for text in texts):  # as 2,4-D would be
        raise InputError(
            f"{word!r} is not in the text, and looks like more than one word or phrase; "
            "give each one alone, without a bullet, and put other columns after a tab"
        )
    return word
