import copy
import inspect
import pickle

import pytest
import torch
import torch.nn.functional as F

from fastfs import InputError
from fastfs.oov import Contexts, HiCE, HiCEConfig, Objective
from fastfs.oov.contexts import offsets_of
from fastfs.oov.hice.adaptation import maml_loss
from fastfs.oov.hice.characters import CharacterCNN
from fastfs.oov.hice.model import NgramHiCE
from fastfs.oov.hice.objective import SCALE, Batch
from fastfs.oov.hice.synthetic import training_step
from fastfs.oov.hice.targets import Draws
from fastfs.oov.hice.training import Recipe

SPELLINGS = ["", "ab", "a", "東京都", "слова", "xxxx"] * 5
VARIANTS = [
    {},
    {"ngrams": False},
    {"morphology": "gate", "linear_path": False, "blocks": 2, "heads": 10},
    {"morphology": "none", "linear_path": False},
]


def build(dim=7, dtype=torch.float32, **options):
    torch.manual_seed(0)
    config = HiCEConfig(**{"radius": 3, "filters": 4, "width": 6, **options})
    model = HiCE(torch.randn(30, dim), config, words=SPELLINGS)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model.to(dtype)


def contexts_of(shots, seed=0):
    generator = torch.Generator().manual_seed(seed)
    ids = torch.randint(-12, 30, (sum(shots), 6), generator=generator).clamp_min(-1)
    ids[:, 2] = ids[:, 2].abs()
    words = ["a", "", "東京", "слово", "x" * 200][: len(shots)]
    return Contexts(words, ids, offsets_of(torch.tensor(shots)))


@pytest.mark.parametrize("options", VARIANTS)
@pytest.mark.parametrize("dim", [1, 7, 20])
def test_a_word_gets_the_same_vector_alone_as_in_a_batch(options, dim):
    model, contexts = build(dim, **options), contexts_of([1, 4, 0, 40, 2])
    together = model(contexts)
    assert together.shape == (5, dim) and together.isfinite().all()
    torch.testing.assert_close(torch.cat([model(one) for one in contexts.batches(1)]), together)


@pytest.mark.parametrize("options", VARIANTS)
def test_order_matters_within_a_context_but_not_among_contexts(options):
    model, contexts = build(**options), contexts_of([5])
    vector = model(contexts)
    torch.testing.assert_close(
        model(Contexts(["a"], contexts.ids.flip(0), contexts.offsets)), vector
    )
    assert not torch.allclose(
        model(Contexts(["a"], contexts.ids.flip(1), contexts.offsets)), vector
    )


@pytest.mark.parametrize("options", VARIANTS)
def test_attention_is_a_distribution_over_real_tokens_and_over_contexts(options):
    contexts = contexts_of([3, 2])
    within, between = build(**options).attention(contexts)
    torch.testing.assert_close(within.sum(1), torch.ones(5))
    torch.testing.assert_close(torch.stack([between[:3].sum(), between[3:].sum()]), torch.ones(2))
    assert torch.equal(within > 0, contexts.ids >= 0)


def test_the_character_network_is_a_convolution_and_tells_scripts_apart():
    network = CharacterCNN(5, 3, 8)
    codes = CharacterCNN.encode("слово")
    embedded = network.characters(torch.tensor(codes + [0] * 7)).T
    responses = [
        F.conv1d(embedded, f.weight.unflatten(1, (w, -1)).mT, f.bias)[:, : len(codes)]
        .relu()
        .amax(1)
        for w, f in zip(network.WIDTHS, network.filters, strict=True)
    ]
    torch.testing.assert_close(network(["слово"])[0], network.out(torch.cat(responses)))
    assert len(network(["слово", "право", "東京", "大阪"]).unique(dim=0)) == 4


@pytest.mark.parametrize("ngrams", [True, False])
def test_bfloat16_with_its_filler_rows_stays_near_float32(ngrams):
    model, contexts = build(20, ngrams=ngrams), contexts_of([1, 4, 0, 9, 2])
    with torch.autocast("cpu", torch.bfloat16):
        rounded = model(contexts)
    assert torch.cosine_similarity(rounded.float(), model(contexts)).min() > 0.999


def test_the_contrastive_loss_is_a_softmax_over_the_table_and_the_context_words():
    table, vectors, rows = torch.randn(30, 7), torch.randn(2, 7), torch.tensor([4, 9])
    contexts = Contexts(["a", "b"], torch.tensor([[1, -1], [2, 3]]), torch.tensor([0, 2, 2]))
    logits = SCALE * F.normalize(vectors, dim=1) @ F.normalize(table, dim=1).T
    first = F.cross_entropy(torch.cat([logits[0], logits[0, 1:4]]), rows[0])
    contrastive = (first + F.cross_entropy(logits[1], rows[1])) / 2
    cosine = 1 - torch.cosine_similarity(vectors, table[rows]).mean()
    loss = Objective(cosine=3, contrastive=0.5)(
        vectors, Batch(contexts, rows, torch.arange(30)), table
    )
    torch.testing.assert_close(loss, 3 * cosine + 0.5 * contrastive)


@pytest.mark.parametrize("ngrams", [True, False])
def test_only_second_order_maml_has_the_true_gradient(ngrams):
    model = build(dtype=torch.float64, ngrams=ngrams)
    batches = [
        Batch(contexts_of([2, 1, 3], s), torch.arange(3), torch.arange(30)) for s in range(3)
    ]
    parameters = list(model.parameters())
    direction = [torch.randn_like(parameter) for parameter in parameters]
    if not ngrams:
        names = [name for name, _ in model.named_parameters()]
        direction[names.index("characters.characters.weight")][CharacterCNN.PAD] = 0  # frozen

    def loss(second_order):
        return maml_loss(
            model, batches[:2], batches[2], Recipe(), rate=1e-2, second_order=second_order
        )

    def slope(second_order):
        gradients = torch.autograd.grad(loss(second_order), parameters)
        return float(sum((g * d).sum() for g, d in zip(gradients, direction, strict=True)))

    def loss_after_moving(distance):
        with torch.no_grad():
            torch._foreach_add_(parameters, direction, alpha=distance)
        return loss(False).item()

    first, second = slope(False), slope(True)
    measured = (loss_after_moving(1e-7) - loss_after_moving(-2e-7)) / 2e-7
    assert second == pytest.approx(measured, rel=1e-5)
    assert first != pytest.approx(measured, rel=1e-2)


def test_a_step_names_its_stages_for_the_profiler():
    step = training_step(Draws(batch=4), dim=8, words=50)
    with torch.profiler.profile() as profile:
        step()
    stages = ["sample", "gather", "encode", "aggregate", "morphology", "linear_path", "loss"]
    stages += ["backward", "update"]
    assert {f"hice.{stage}" for stage in stages} <= {event.key for event in profile.key_averages()}


@pytest.mark.parametrize("options", [{"morphology": "sum"}, {"heads": 0}, {"dropout": 1.0}])
def test_a_bad_config_is_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        HiCEConfig(**options)


@pytest.mark.parametrize("sizes", [{}, {"filters": 8}, {"character_dim": 8}])
def test_sizing_the_character_network_does_not_choose_it(sizes):
    model = HiCE(torch.randn(2, 4), HiCEConfig(**sizes), words=["a", "b"])
    assert type(model) is type(pickle.loads(pickle.dumps(model))) is NgramHiCE


@pytest.mark.parametrize("options", VARIANTS)
def test_the_table_is_required_and_yet_a_network_can_be_copied(options):
    assert inspect.signature(HiCE).parameters["table"].default is inspect.Parameter.empty
    model, contexts = build(**options), contexts_of([2, 1])
    for other in (copy.copy(model), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert type(other) is type(model) and torch.equal(other(contexts), model(contexts))
