"""The tables of docs/accuracy.md: how near an inferred row comes to a model's own.

    python -m bench.accuracy.new_tokens [--models NAME ...] [--development]

Whole-word tokens are taken out of a model and its tokenizer, and `add_tokens` puts them back from
6 sentences each. They are scored in other sentences. The text is the first shard of enwiki2015 in
FASTFS_DATA. `--development` uses the words on which the method was chosen; the two sets share none.
"""

import copy
import json
import os
import random
import warnings
import zlib
from collections import defaultdict
from pathlib import Path

import tokenizers
import torch
import torch.nn.functional as F
import transformers

from bench import results, timer
from fastfs import oov
from fastfs.oov.tokens.folders import Pretrained
from fastfs.text import read_lines

MODELS = [
    "distilbert/distilgpt2",
    "HuggingFaceTB/SmolLM2-135M",
    "EleutherAI/pythia-70m",
    "sentence-transformers/all-MiniLM-L6-v2",
]
EXAMPLES, BEFORE, AFTER = 6, 8, 5  # sentences a word; tokens around it where it is scored
LEAST = 8  # paragraphs that use a word, in each half of the text


def read_halves():
    """Each word's sentences, one a paragraph, in the text's first half and in its second."""
    lines = list(read_lines(Path(os.environ["FASTFS_DATA"], "oov/enwiki2015/part-00.txt.xz")))
    halves = []
    for half in (lines[: len(lines) // 2], lines[len(lines) // 2 :]):
        uses = defaultdict(list)
        for line in half:
            found = {}
            for sentence in line.removesuffix(" .").split(" . "):
                if 12 <= len(words := sentence.split()) <= 40:
                    found.update(dict.fromkeys(words, sentence + " ."))
            for word, sentence in found.items():
                uses[word].append(sentence)
        halves.append(uses)
    return halves


def merges_of(state):
    return [m.split(" ") if isinstance(m, str) else m for m in state["model"].get("merges", [])]


def candidates(tokenizer, halves, development):
    """{word: its token}, shuffled, for words whose loss would change how no other word is split."""
    state = json.loads(tokenizer.backend_tokenizer.to_str())
    vocabulary, merges = state["model"]["vocab"], merges_of(state)
    space = "Ġ" if merges else ""
    parts = {part for merge in merges for part in merge}
    if not merges:  # WordPiece begins a word with the longest token that fits
        parts = {p for word in halves[1] for p in tokenizer.tokenize(word)[:-1][:1]}
    words = [
        word
        for word in sorted(halves[0])
        if word.isascii() and word.isalpha() and len(word) >= 4
        if min(len(half.get(word, ())) for half in halves) >= LEAST
        if space + word in vocabulary and space + word not in parts
        if not (space and word in vocabulary)  # it would still be a token, without its space
        if zlib.crc32(word.encode()) % 2 == development
    ]
    random.Random(0).shuffle(words)
    return {word: space + word for word in words}


def windows_of(tokenizer, word, sentences, count):
    """Up to `count` runs of ids with the word at BEFORE, and nowhere else."""
    [own], found = tokenizer.encode(" " + word, add_special_tokens=False), []
    for sentence in random.Random(word).sample(sentences, len(sentences)):
        ids = tokenizer.encode(sentence, add_special_tokens=False)
        if ids.count(own) == 1 and BEFORE <= (place := ids.index(own)) < len(ids) - AFTER:
            found.append(ids[place - BEFORE : place + AFTER + 1])
            if len(found) == count:
                break
    return found


def draw(tokenizer, halves, count, tests, development):
    """The words' tokens, their example sentences, and windows [words, tests, length] to score."""
    taken, examples, windows = {}, [], []
    for word, token in candidates(tokenizer, halves, development).items():
        others = [each for each in halves[1][word] if each not in halves[0][word]]
        if len(found := windows_of(tokenizer, word, others, tests)) == tests:
            taken[word] = token
            windows.append(found)
        if len(taken) == count:
            break
    for word in taken:  # a sentence with two of the words would be a further example of one
        alone = [s for s in halves[0][word] if sum(w in taken for w in s.split()) == 1]
        examples += random.Random(word).sample(alone, min(EXAMPLES, len(alone)))
    return taken, examples, torch.tensor(windows)


def tables_of(model):
    """The input table, and the output layer's if it is untied."""
    layers = (model.get_input_embeddings(), model.get_output_embeddings())
    return list(dict.fromkeys(layer.weight for layer in layers if layer is not None))


def rows_of(model):
    """A copy of `tables_of`, side by side: [tokens, width]."""
    return torch.cat(tables_of(model), 1)


def put_last(model, rows):
    tables = tables_of(model)
    for table, part in zip(tables, rows.chunk(len(tables), 1), strict=True):
        table[-len(rows) :] = part


def take_out(model, tokenizer, gone):
    """Remove the tokens `gone` from the model. Gives a tokenizer without them, and the ids left."""
    state = json.loads(tokenizer.backend_tokenizer.to_str())
    old = tokenizer.get_vocab()
    kept = sorted(old.keys() - set(gone), key=old.get)
    new = {token: row for row, token in enumerate(kept)}
    state["model"]["vocab"] = {t: new[t] for t in state["model"]["vocab"] if t in new}
    if merges := merges_of(state):
        state["model"]["merges"] = [merge for merge in merges if "".join(merge) in new]
    for added in state["added_tokens"]:
        added["id"] = new[added["content"]]
    rows = torch.tensor([old[token] for token in kept])
    for table in tables_of(model):
        table[: len(rows)] = table[rows]
    model.resize_token_embeddings(len(rows))
    backend = tokenizers.Tokenizer.from_str(json.dumps(state))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend), rows


def language_losses(model, windows, choices):
    """For each choice of the last rows, [windows, 2]: the loss after the word, and on the word."""
    output, found = model.get_output_embeddings().weight, defaultdict(list)
    old = len(output) - len(choices["true row"])
    for batch in windows.split(100):
        put_last(model, choices["true row"])  # for other such words on the left
        left = model.base_model(batch[:, :BEFORE], use_cache=True)
        # The other rows' share of the word's softmax is the same for every choice.
        last = left.last_hidden_state[:, -1]
        rest = (last @ output[:old].T).logsumexp(1, keepdim=True)
        for name, rows in choices.items():
            put_last(model, rows)
            cache = copy.deepcopy(left.past_key_values)
            logits = model(batch[:, BEFORE:-1], past_key_values=cache).logits
            after = F.cross_entropy(
                logits.flatten(0, 1), batch[:, -AFTER:].flatten(), reduction="none"
            )
            own = F.cross_entropy(
                torch.cat([last @ output[old:].T, rest], 1),
                batch[:, BEFORE] - old,
                reduction="none",
            )
            found[name].append(torch.stack([after.view(-1, AFTER).mean(1), own], 1))
    return {name: torch.cat(parts) for name, parts in found.items()}


def sentence_cosines(model, windows, choices):
    """For each choice of the last rows, [windows, 1]: the mean state against the true one."""
    vectors = {}
    for name, rows in choices.items():
        put_last(model, rows)
        states = (model(batch).last_hidden_state.mean(1) for batch in windows.split(100))
        vectors[name] = torch.cat(list(states))
    true = vectors["true row"]
    return {name: F.cosine_similarity(each, true)[:, None] for name, each in vectors.items()}


def strangers(words, tokenizer):
    """The third of the words that share the least of their beginning with a token that is left."""
    tokens = (token.removeprefix("Ġ").lower() for token in tokenizer.get_vocab())
    starts = {token[:end] for token in tokens for end in range(1, len(token) + 1)}
    shared = [sum(w[: end + 1] in starts for end in range(len(w))) / len(w) for w in words]
    return torch.tensor(shared).argsort(stable=True)[: max(1, len(words) // 3)]


def table_of(scores, headings, hard):
    """`scores` are [words, measures]. The interval is a bootstrap over words."""
    count = len(scores["true row"])
    draws = torch.randint(count, (2000, count), generator=torch.Generator().manual_seed(0))
    gap, lines = (scores["true row"] - scores["mean row"])[:, 0], []
    for name, values in scores.items():
        gain, closed = (values - scores["mean row"])[:, 0], ["", ""]
        if name not in ("mean row", "true row"):
            shares = gain[draws].sum(1) / gap[draws].sum(1)
            low, high = shares.quantile(torch.tensor([0.025, 0.975]))
            closed[0] = f"{gain.sum() / gap.sum():.0%} ({low:.0%} to {high:.0%})"
            closed[1] = f"{gain[hard].sum() / gap[hard].sum():.0%}"
        first, *more = (f"{value:.3f}" for value in values.mean(0))
        lines.append([name, first, *closed, *more])
    return ["Row", headings[0], "Gap closed", "Gap closed for strangers", *headings[1:]], lines


@torch.no_grad()
def measure(name, halves, count, tests, development):
    loaded = Pretrained.load(name)
    model, whole = loaded.model.float(), loaded.tokenizer
    taken, examples, windows = draw(whole, halves, count, tests, development)
    words, gone = list(taken), torch.tensor(whole.convert_tokens_to_ids(list(taken.values())))
    truth = rows_of(model)[gone]
    tokenizer, kept = take_out(model, whole, taken.values())
    table = rows_of(model)
    pieces = [tokenizer.encode(" " + word, add_special_tokens=False) for word in words]
    assert len(table) == len(tokenizer) == len(whole) - count and min(map(len, pieces)) > 1
    hard = strangers(words, tokenizer)
    choices = {
        "mean row": table.mean(0).expand_as(truth),
        "mean of the word's pieces": torch.stack([table[ids].mean(0) for ids in pieces]),
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "no sentence")
        oov.add_tokens(model, copy.deepcopy(tokenizer), words, [])
    choices["`add_tokens`, no sentences"] = rows_of(model)[len(kept) :]
    model.resize_token_embeddings(len(kept))
    ids, _, seconds = timer.once(
        oov.add_tokens, model, tokenizer, words, examples, max_contexts=EXAMPLES
    )
    assert list(ids.values()) == list(range(len(kept), len(whole)))
    choices |= {
        f"`add_tokens`, {EXAMPLES} sentences": rows_of(model)[len(kept) :],
        "true row": truth,
    }

    windows = torch.cat([kept, gone]).argsort()[windows.flatten(0, 1)]  # in the new numbering
    if model.can_generate():
        scores = language_losses(model, windows, choices)
        headings = [f"Loss on the next {AFTER} tokens", "Loss on the word"]
    else:
        ends = (whole.cls_token_id, whole.sep_token_id)
        first, last = (torch.full((len(windows), 1), end) for end in ends)
        scores = sentence_cosines(model, torch.cat([first, windows, last], 1), choices)
        headings = ["Cosine with the true sentence vector"]
    print(f"{name}: {count} words, {len(examples)} examples, {len(windows)} windows scored")
    print(f"add_tokens took {seconds:.0f} CPU seconds.\n")
    by_word = {key: value.view(count, tests, -1).mean(1) for key, value in scores.items()}
    return table_of(by_word, headings, hard)


def main():
    parser = results.parser(__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--words", type=int, default=150)
    parser.add_argument("--tests", type=int, default=4, help="sentences to score each word in")
    parser.add_argument("--development", action="store_true")
    arguments, halves = parser.parse_args(), read_halves()
    for name in arguments.models:
        header, rows = measure(
            name, halves, arguments.words, arguments.tests, arguments.development
        )
        rows = [[Path(name).name, *row] for row in rows]
        results.report(arguments, "accuracy/new-tokens", ["Model", *header], rows, keys=2)


if __name__ == "__main__":
    main()
