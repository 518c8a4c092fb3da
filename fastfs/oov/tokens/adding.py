"""`add_tokens`: plan, infer, and only then change the model and the tokenizer."""

import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import torch

from fastfs.arguments import as_list, at_least, check_iterable
from fastfs.episodes.model import evaluating
from fastfs.errors import InputError, InputTypeError
from fastfs.oov.embedder import MAX_CONTEXTS, listed
from fastfs.oov.tokens import vocabulary
from fastfs.oov.tokens.inference import infer_rows
from fastfs.oov.tokens.uses import find_uses
from fastfs.oov.tokens.weights import TokenWeights


def add_tokens(
    model: Any,
    tokenizer: Any,
    words: Sequence[str],
    texts: Iterable[str],
    *,
    max_contexts: int = MAX_CONTEXTS,
) -> dict[str, int]:
    """Give each of `words` one token, in place, and return every word's id.

    `model` is a transformers model, and `tokenizer` its fast tokenizer. The new rows [words, dim]
    of every tensor that has one per token are inferred from each word's spelling and
    from up to `max_contexts` of its uses in `texts`. Other rows stay bit for bit, and text without
    the words is split as before. A word that is a token already is left alone, and one that no
    text uses is inferred from its spelling; both get a warning. The result is checked: the model
    must run, and each word must be one token. If the call fails or is
    interrupted, both objects stay as they were. The tokenizer's class may become
    `PreTrainedTokenizerFast`, so that it keeps the spaces around the new words once it is saved.
    """
    from transformers import PreTrainedModel, PreTrainedTokenizerFast

    if not (isinstance(model, PreTrainedModel) and isinstance(tokenizer, PreTrainedTokenizerFast)):
        raise InputTypeError(
            "give a transformers model and a fast transformers tokenizer, not "
            f"{type(model).__name__} and {type(tokenizer).__name__}"
        )
    words = as_list("words", words, str, "a string")
    check_iterable("texts", texts)
    limit = at_least("max_contexts", max_contexts, 1)
    for word in words:
        if not word.strip() or any(unicodedata.category(each) == "Cs" for each in word):
            raise InputError(f"{word!r} cannot be a token: it is empty, or not valid Unicode")
    weights = TokenWeights(model)
    extension = vocabulary.plan(tokenizer, words)
    known = set(tokenizer.get_vocab().values())
    needed, unused = max(known) + 1, tokenizer.added_tokens_decoder.keys() - extension.ids.values()
    if max(known - unused) >= weights.count:  # a model's own may add special tokens past its rows
        raise InputError(
            f"the tokenizer has {needed:,} tokens and the model only {weights.count:,} rows; give "
            "the model's own tokenizer, without adding the words to it first"
        )
    if old := [word for word, row in extension.ids.items() if row < needed]:
        warnings.warn(f"already in the vocabulary, and left alone: {listed(old)}", stacklevel=2)
    if not extension.new:
        return extension.ids
    uses = find_uses(extension, texts, limit)
    if lone := [word for word, found in zip(extension.new, uses, strict=True) if not found]:
        warnings.warn(
            f"no sentence uses {listed(lone)}, spelled just so: the row comes from spelling alone",
            stacklevel=2,
        )
    if extension.decoder and model.can_generate() and not vocabulary.only_builds(tokenizer):
        warnings.warn(
            "once saved, load this tokenizer with PreTrainedTokenizerFast.from_pretrained: as a "
            f"{type(tokenizer).__name__} it may decode the new words without the space before them",
            stacklevel=2,
        )
    with (
        evaluating(model),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        ExitStack() as undo,
    ):
        ran = _failure(model, extension.pieces("a a")) is None  # some need more than token ids
        ids = list(extension.new.values())
        weights.cover(needed, undo)
        weights.write(torch.tensor(ids), infer_rows(weights, extension, uses), undo)
        vocabulary.extend(tokenizer, extension, undo)
        vocabulary.check(tokenizer, extension.ids)
        if ran and (error := _failure(model, [ids[0], ids[-1]])):
            raise InputError(
                f"{type(model).__name__} does not run with more tokens, so none was added: {error}"
            )
        undo.pop_all()
    return extension.ids


def _failure(model: Any, ids: list[int]) -> Exception | None:
    """The error that the model raises when it reads these tokens, if any."""
    row = torch.tensor([ids], device=model.get_input_embeddings().weight.device)
    more = {"decoder_input_ids": row} if model.config.is_encoder_decoder else {}
    try:
        model(input_ids=row, **more)
    except Exception as error:
        return error
    return None
