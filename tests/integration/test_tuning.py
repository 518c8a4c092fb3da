"""TrainableEncoder in other people's training code."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from integration import tuning_ranks
from integration.ranks import torchrun
from safetensors.torch import load_file
from sentence_toy import TEXTS, add_modules, gradients, save_transformer, toy_loss, trained_encoder

from fastfs import TrainableEncoder

FEW = TEXTS[:4]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = save_transformer(tmp_path_factory.mktemp("bert"))
    return add_modules(made, after=[(9, True, "Tanh"), "Normalize"])


@pytest.fixture(params=["float32", "int8", "every weight"])
def model(request, folder):
    options = {"rank": None} if request.param == "every weight" else {"precision": request.param}
    return trained_encoder(folder, **options)


def accumulated(model):
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


@pytest.mark.parametrize("name", ["SGD", "AdamW", "Adafactor", "LBFGS", "Muon"])
def test_any_optimiser(folder, name):
    if not hasattr(torch.optim, name):
        pytest.skip(f"this torch has no {name}")
    model = trained_encoder(folder, precision="int8")  # Adafactor hardly moves a factor of zeros
    optimizer = getattr(torch.optim, name)(model.parameters(), lr=0.01)

    def closure():
        optimizer.zero_grad()
        (loss := toy_loss(model(FEW))).backward()
        return loss

    losses = [optimizer.step(closure).item() for _ in range(8)]
    assert losses[-1] < losses[0] - 0.05


def test_accumulating_and_two_calls_before_one_backward(model):
    model(FEW)[:, 0].sum().backward()
    whole = accumulated(model)
    model.zero_grad()
    for half in (FEW[:2], FEW[2:]):
        model(half)[:, 0].sum().backward()
    torch.testing.assert_close(accumulated(model), whole)
    model.zero_grad()
    torch.cat([model(FEW[:2]), model(FEW[2:])])[:, 0].sum().backward()
    torch.testing.assert_close(accumulated(model), whole)


def test_some_parameters_may_be_frozen(folder):
    model = trained_encoder(folder)
    whole = gradients(model, FEW)
    model.layers.get_submodule("0").requires_grad_(False)
    toy_loss(model(FEW)).backward()
    found = torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])
    assert torch.equal(found, whole[len(whole) // 2 :])


def test_the_state_is_the_updates_alone_in_any_precision(folder):
    model, other = trained_encoder(folder, precision="int8"), trained_encoder(folder)
    other.reset_parameters()
    assert list(model.state_dict()) == [name for name, _ in other.named_parameters()]
    assert all(len(each) == 3 for each in model.state_dict().values()) and not list(model.buffers())
    other.load_state_dict(model.state_dict())
    assert torch.equal(other(FEW), trained_encoder(folder)(FEW))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_the_same_and_trains_apart(model, clone):
    wanted = gradients(model, FEW)
    other = clone(model)
    assert torch.equal(gradients(other, FEW), wanted)
    assert torch.equal(clone(model.frozen()).encode(FEW), model.frozen().encode(FEW))
    other.reset_parameters()
    assert torch.equal(gradients(model, FEW), wanted)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_training_after_a_first_call_in_inference_mode(model, dtype):
    model.to(dtype)
    with torch.inference_mode():
        first = model(FEW)
    assert first.dtype == dtype and torch.equal(model(FEW), first) and gradients(model, FEW).any()


def test_autocast_and_half_parameters(model):
    wanted = gradients(model, FEW)
    with torch.autocast("cpu", torch.bfloat16):
        vectors = model(FEW)
    toy_loss(vectors).backward()
    assert vectors.dtype == torch.float32
    assert F.cosine_similarity(accumulated(model), wanted, dim=0) > 0.99
    assert F.cosine_similarity(gradients(model.bfloat16(), FEW).float(), wanted, dim=0) > 0.99


def test_second_derivatives_and_torch_func(folder):
    def curvature(model):
        first = torch.autograd.grad(toy_loss(model(FEW)), [*model.parameters()], create_graph=True)
        sum(each.square().sum() for each in first).backward()
        return accumulated(model).double()

    model = trained_encoder(folder)
    wanted = curvature(copy.deepcopy(model).double())
    assert (curvature(model) - wanted).norm() < 1e-4 * wanted.norm()

    found = torch.func.grad(lambda own: toy_loss(torch.func.functional_call(model, own, (FEW,))))(
        model.state_dict()
    )
    flat = torch.cat([each.flatten() for each in found.values()])
    torch.testing.assert_close(flat, gradients(model, FEW), atol=1e-4, rtol=0)


@pytest.mark.parametrize("rank", [3, None])
def test_everything_follows_the_parameters_to_another_device(folder, rank):
    model = TrainableEncoder(folder, rank=rank).to("meta")
    model(FEW).sum().backward()
    assert model(FEW).shape == (4, 9) and accumulated(model).is_meta


@pytest.mark.compiler
def test_torch_compile(folder):
    model = trained_encoder(folder)
    compiled = torch.compile(model, backend="aot_eager")
    torch.testing.assert_close(gradients(compiled, FEW), gradients(model, FEW))


@pytest.mark.slow
def test_ddp_under_torchrun_trains_as_one_process_does(folder, tmp_path):
    torchrun(tuning_ranks.__file__, folder, tmp_path)
    for rank in (2, None):
        wanted = tuning_ranks.trained(folder, rank, tuning_ranks.TEXTS, lambda model: model)
        for process in (0, 1):
            found = load_file(tmp_path / f"{rank}-{process}.safetensors")
            torch.testing.assert_close(found, dict(wanted))


@pytest.mark.filterwarnings("ignore:::lightning")
def test_lightning_trains_it_and_restores_its_checkpoint(folder, tmp_path):
    lightning = pytest.importorskip("lightning")

    class Tuner(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.encoder = TrainableEncoder(folder, precision="int8")

        def training_step(self, texts):
            return toy_loss(self.encoder(texts))

        validation_step = training_step

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), 0.01)

    torch.manual_seed(0)
    tuner, batches = Tuner(), torch.utils.data.DataLoader(FEW, batch_size=4)
    before = toy_loss(tuner.encoder(FEW))
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=4, default_root_dir=tmp_path, **quiet)
    trainer.fit(tuner, batches, batches)
    restored = Tuner.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    assert toy_loss(tuner.encoder(FEW)) < before - 0.05
    assert torch.equal(restored.encoder(FEW), tuner.encoder(FEW))
