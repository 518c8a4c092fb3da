"""HiCE's training and evaluation steps.

    pytest bench/test_hice.py

The default network is timed beside the one with the character CNN. That one is timed beside two
nn.TransformerEncoder forms of itself, with the same batches, loss and optimiser. "padded" runs
every word at the batch's largest K. "packed" is stronger: it first drops the empty contexts.
"""

from dataclasses import replace
from itertools import cycle

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from fastfs.oov import HiCE, HiCEConfig
from fastfs.oov.hice.characters import CharacterCNN
from fastfs.oov.hice.optimizer import Optimizer
from fastfs.oov.hice.synthetic import spellings_of, synthetic_episodes
from fastfs.oov.hice.targets import Draws
from fastfs.oov.hice.training import Recipe, batch_at

WORDS, DIM = 20_000, 100
CONFIGS = {
    "character CNN": HiCEConfig(ngrams=False),
    "authors'": HiCEConfig(blocks=2, heads=10, linear_path=False),
}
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
        if not rest.config.linear_path:
            return result
        scores = grouped(rest.token_score(hidden)[..., 0]).masked_fill(~grouped(real), -1e4)
        pooled = scores.flatten(1).softmax(1)[:, None] @ grouped(vectors).flatten(1, 2)
        trust = (shots > 0) * shots.clamp(1, 32) ** rest.confidence
        return result + trust[:, None] * rest.linear_map(pooled[:, 0])


def build(form, config):
    torch.manual_seed(0)
    model = HiCE(torch.randn(WORDS, DIM), CONFIGS[config])
    return model if form == "fastfs" else PaddedHiCE(model, packed=form == "packed")


@pytest.fixture(scope="module")
def episodes():
    return synthetic_episodes(WORDS, Draws(batch=64, shots=10))


def draw(model, episodes, shots):
    if shots == "fixed":
        episodes = replace(episodes, draws=replace(episodes.draws, fewest=episodes.shots))
    return cycle([batch_at(model, episodes, step) for step in range(8)])


forms = pytest.mark.parametrize("form", ["fastfs", "padded", "packed"])
cases = pytest.mark.parametrize(
    ("config", "shots"),
    [("character CNN", "mixed"), ("character CNN", "fixed"), ("authors'", "mixed")],
)


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("form", ["padded", "packed"])
def test_hice_forms_agree(episodes, form, config):
    ours, theirs = build("fastfs", config), build(form, config)
    contexts = next(draw(ours, episodes, "mixed")).contexts
    torch.testing.assert_close(ours(contexts), theirs(contexts), rtol=1e-4, atol=1e-4)


@forms
@cases
def test_hice_training_step(benchmark, episodes, form, config, shots):
    benchmark.group = f"hice training step, {config}, {shots} K"
    time_steps(benchmark, build(form, config), episodes, shots)


@pytest.mark.parametrize("form", ["fastfs", "character CNN"])
@pytest.mark.parametrize("dim", [100, 300])
def test_hice_default_step(benchmark, episodes, form, dim):
    benchmark.group = f"hice training step, default, {dim} wide"
    config, words = HiCEConfig(ngrams=form == "fastfs"), spellings_of(episodes, WORDS)
    time_steps(benchmark, HiCE(torch.randn(WORDS, dim), config, words=words), episodes, "mixed")


def time_steps(benchmark, model, episodes, shots):
    optimizer, batches = Optimizer(model), draw(model, episodes, shots)

    def step():
        Recipe().loss(model, next(batches)).backward()
        optimizer.step(1e-3)

    benchmark.pedantic(step, rounds=8, warmup_rounds=1)


@forms
@cases
def test_hice_evaluation_step(benchmark, episodes, form, config, shots):
    benchmark.group = f"hice evaluation step, {config}, {shots} K"
    model = build(form, config).eval()
    batches = draw(model, episodes, shots)
    with torch.no_grad():
        benchmark.pedantic(lambda: model(next(batches).contexts), rounds=8, warmup_rounds=1)


def test_hice_sample_and_gather(benchmark, episodes):
    benchmark.group = "hice training step, character CNN, mixed K"
    model, steps = build("fastfs", "character CNN"), cycle(range(1000))
    benchmark(lambda: batch_at(model, episodes, next(steps)))
