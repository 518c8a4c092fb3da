"""The signature model's evaluation in one kernel, against the module's own forward pass."""

import pytest
import torch
from oracles import offsets_of
from torch.utils.flop_counter import FlopCounterMode

import fastfs
from fastfs import text
from fastfs.methods import EmbeddedCorpus, Signatures, SourcePool
from fastfs.methods.signatures.model import _Fused
from fastfs.nn import PrototypeHead
from fastfs.ops import native

pytestmark = pytest.mark.skipif(native.extension is None, reason="there is no extension")

LABELS = torch.arange(200) % 20
SAMPLER = fastfs.EpisodeSampler(LABELS, way=3, shot=2, query=4)


def model_of(width=21, longest=9, stored=torch.float32, contextual=False, **options):
    torch.manual_seed(0)
    offsets = offsets_of(torch.randint(longest, (200,)).tolist())  # some documents are empty
    ids = (40 ** torch.rand(int(offsets[-1]))).long()
    words = text.Corpus([f"w{i}" for i in range(40)], ids, offsets)
    table = torch.randn(len(ids) if contextual else 40, width).to(stored).float()
    corpus = EmbeddedCorpus(words, table, contextual=contextual)
    return Signatures(corpus, SourcePool.count(corpus, LABELS, range(20)), **options).eval()


@pytest.mark.parametrize("count", [1, 131])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"variant": "paper"},
        {"stored": torch.float16},
        {"contextual": True},
        {"width": 4, "hidden": 3},
        {"longest": 300},
    ],
    ids=str,
)
@torch.no_grad()
def test_logits_are_those_of_the_module(options, count):
    model, batch = model_of(**options), SAMPLER.sample(5, count)
    model.head.log_scale.fill_(0.3)
    fused = model.for_evaluation(SAMPLER)
    assert isinstance(fused, _Fused)
    assert torch.equal(fused(batch), model(batch))


def test_evaluate_names_the_kernel_and_gives_the_same_accuracies():
    model = model_of()
    found = fastfs.evaluate(model, SAMPLER, episodes=50)
    assert found.backend.startswith("cpu (")
    assert torch.equal(
        found.accuracies, fastfs.evaluate(model.forward, SAMPLER, episodes=50).accuracies
    )


def test_what_the_kernel_does_not_cover_stays_with_the_module():
    hooked = model_of()
    hooked.scorer.register_forward_hook(lambda *_: None)
    others = [model_of(ablation="no-s"), model_of(head=PrototypeHead()), model_of().double()]
    for model in (hooked, *others):
        assert model.for_evaluation(SAMPLER) is model
    with fastfs.backend("reference"):
        assert (model := model_of()).for_evaluation(SAMPLER) is model


def test_a_users_code_and_training_mode_stay_with_the_module():
    patched, extended = model_of(), model_of()
    patched.head.forward = lambda *_, **__: None
    extended.corpus.__class__ = type("Own", (EmbeddedCorpus,), {})
    for model in (patched, extended, model_of().train()):
        assert model.for_evaluation(SAMPLER) is model
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: None):
        assert (model := model_of()).for_evaluation(SAMPLER) is model


def test_a_hook_on_a_head_of_fixed_features_runs_too():
    features, head = torch.eye(20)[LABELS], PrototypeHead()
    assert fastfs.evaluate(features, SAMPLER, episodes=3, head=head).mean == 1
    head.register_forward_hook(lambda _, __, logits: -logits)
    assert fastfs.evaluate(features, SAMPLER, episodes=3, head=head).mean == 0


def test_a_flop_counter_sees_the_work_of_every_fused_evaluation():
    def flops(source, **options):
        with FlopCounterMode(display=False) as counter:
            fastfs.evaluate(source, SAMPLER, episodes=3, **options)
        return counter.get_total_flops()

    model, features = model_of(), torch.randn(200, 16)
    assert flops(model) == flops(model.forward) > 0
    assert flops(features, by_class=True) == flops(features) > 0


@torch.no_grad()
def test_a_row_outside_the_corpus_is_refused():
    batch = SAMPLER.sample(0, 2)
    with pytest.raises(IndexError, match="found 200"):
        model_of().for_evaluation(SAMPLER)(batch._replace(query=torch.full_like(batch.query, 200)))
