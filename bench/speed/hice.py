"""HiCE's training and evaluation steps.

    python -m bench.speed.hice

The default network is timed beside the one with the character CNN. That one is timed beside two
nn.TransformerEncoder forms of itself, with the same batches, loss and optimiser. "padded" runs
every word at the batch's largest K. "packed" is stronger: it first drops the empty contexts.
"""

from dataclasses import replace
from itertools import cycle

import torch
import torch.nn.functional as F
from torch import nn

from bench import results, timer
from fastfs.oov import HiCE, HiCEConfig
from fastfs.oov.hice.characters import CharacterCNN
from fastfs.oov.hice.optimizer import Optimizer
from fastfs.oov.hice.synthetic import spellings_of, synthetic_episodes
from fastfs.oov.hice.targets import Draws
from fastfs.oov.hice.training import Recipe, batch_at
from fastfs.profiling.report import scaled

WORDS, DIM, BATCH = 20_000, 100, 64
FORMS = ("fastfs", "padded", "packed")
LAYER_NAMES = {
    "attention_norm.": "norm1.",
    "feed_norm.": "norm2.",
    "qkv.": "self_attn.in_proj_",
    "out.": "self_attn.out_proj.",
    "expand.": "linear1.",
    "contract.": "linear2.",
}


def transformer_like(blocks, heads):
    layer = nn.TransformerEncoderLayer(DIM, heads, 2 * DIM, 0.0, batch_first=True, norm_first=True)
    encoder = nn.TransformerEncoder(layer, len(blocks), enable_nested_tensor=False)
    for block, layer in zip(blocks, encoder.layers, strict=True):
        state = {}
        for name, value in block.state_dict().items():
            part, _, leaf = name.partition(".")
            state[LAYER_NAMES[part + "."] + leaf] = value
        layer.load_state_dict(state)
    return encoder


def masked_mean(rows, real):
    return (rows * real[..., None]).sum(-2) / real.sum(-1, keepdim=True).clamp_min(1)


def ignored(real):
    """A key padding mask that leaves an empty row open, since attention over nothing is NaN."""
    return ~real & real.any(-1, keepdim=True)


class PaddedHiCE(nn.Module):
    """Takes over the parameters of `model`, and gives the same vectors."""

    def __init__(self, model, packed):
        super().__init__()
        self.encoder = transformer_like(model.encoder, model.config.heads)
        self.aggregator = transformer_like(model.aggregator, model.config.heads)
        self.convolutions = nn.ModuleList()
        for width, linear in zip(CharacterCNN.WIDTHS, model.characters.filters, strict=True):
            weight = linear.weight.unflatten(1, (width, -1)).mT
            self.convolutions.append(nn.Conv1d(weight.shape[1], len(weight), width))
            self.convolutions[-1].load_state_dict({"weight": weight, "bias": linear.bias})
        del model.encoder, model.aggregator, model.characters.filters
        self.rest, self.packed, self.table = model, packed, model.table
        self.characters, self.spells, self.config = model.characters, model.spells, model.config

    def spelling(self, words):
        codes = [CharacterCNN.encode(word) if word else [] for word in words]
        longest = max(map(len, codes))
        padded = torch.tensor([code + [0] * (longest + 7 - len(code)) for code in codes])
        embedded, real = self.characters.characters(padded).mT, padded[:, None, :longest] > 0
        responses = torch.cat([c(embedded)[..., :longest] for c in self.convolutions], 1)
        return self.characters.out((responses.relu() * real).amax(2)) * real[:, :, 0]

    def forward(self, contexts):
        rest, shots = self.rest, contexts.shots
        has = torch.arange(int(shots.max())) < shots[:, None]

        def by_word(rows, fill=0):
            return rows.new_full((*has.shape, *rows.shape[1:]), fill).index_put((has,), rows)

        def grouped(rows):
            return by_word(rows) if self.packed else rows.unflatten(0, has.shape)

        ids = contexts.ids if self.packed else by_word(contexts.ids, -1).flatten(0, 1)
        real = ids >= 0
        vectors = (F.embedding(ids.clamp_min(0), rest.table) - rest.centre) / rest.spread
        tokens = torch.addcmul(rest.position_code, vectors, rest.position_weight)
        hidden = self.encoder(tokens, src_key_padding_mask=ignored(real))
        sentences = grouped(masked_mean(hidden, real))
        meaning = masked_mean(self.aggregator(sentences, src_key_padding_mask=ignored(has)), has)
        result = rest.out(torch.cat([meaning, self.spelling(contexts.spellings)], 1))
        scores = grouped(rest.token_score(hidden)[..., 0]).masked_fill(~grouped(real), -1e4)
        pooled = scores.flatten(1).softmax(1)[:, None] @ grouped(vectors).flatten(1, 2)
        trust = (shots > 0) * shots.clamp(1, 32) ** rest.confidence
        return result + trust[:, None] * rest.linear_map(pooled[:, 0])


def build(form):
    torch.manual_seed(0)
    model = HiCE(torch.randn(WORDS, DIM), HiCEConfig(ngrams=False))
    return model if form == "fastfs" else PaddedHiCE(model, packed=form == "packed")


def draw(model, episodes, shots):
    if shots == "fixed":
        episodes = replace(episodes, draws=replace(episodes.draws, fewest=episodes.shots))
    return cycle([batch_at(model, episodes, step) for step in range(8)])


def step(model, batches, training):
    optimizer = Optimizer(model.train(training))

    def train():
        Recipe().loss(model, next(batches)).backward()
        optimizer.step(1e-3)

    return train if training else torch.no_grad()(lambda: model(next(batches).contexts))


def beside_pytorch(episodes, shots, seconds):
    for title, training in (("Training", True), ("Evaluation", False)):
        models = {form: build(form) for form in FORMS}
        contexts = next(draw(models["fastfs"], episodes, shots)).contexts
        wanted, *others = (model(contexts) for model in models.values())
        torch.testing.assert_close(others, [wanted] * len(others), rtol=1e-4, atol=1e-4)
        steps = {form: step(m, draw(m, episodes, shots), training) for form, m in models.items()}
        ours, *theirs = (timing.median for timing in timer.race(steps, seconds).values())
        yield [title, scaled(ours, "s"), *(f"{each / ours:.1f}x" for each in theirs)]


def by_width(episodes, dim, seconds):
    words, steps = spellings_of(episodes, WORDS), {}
    for ngrams in (True, False):
        model = HiCE(torch.randn(WORDS, dim), HiCEConfig(ngrams=ngrams), words=words)
        steps[ngrams] = step(model, draw(model, episodes, "mixed"), training=True)
    return [dim, *(scaled(timing.median, "s") for timing in timer.race(steps, seconds).values())]


def main():
    parser = results.parser(__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="for each form")
    options, episodes = parser.parse_args(), synthetic_episodes(WORDS, Draws(batch=BATCH, shots=10))
    rows = [by_width(episodes, dim, options.seconds) for dim in (100, 300)]
    header = ["Width of the vectors", "Default", "`--no-ngrams`"]
    results.report(options, "speed/hice-widths", header, rows)
    header = ["Step", "fastfs", "Over the padded form", "Over the packed form"]
    for name, shots in (("hice", "mixed"), ("hice-fixed-shots", "fixed")):
        print(f"With a {shots} number of contexts for each word:\n")
        rows = list(beside_pytorch(episodes, shots, options.seconds))
        results.report(options, f"speed/{name}", header, rows)


if __name__ == "__main__":
    main()
