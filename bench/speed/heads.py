"""Each iterative head beside its peer, and beside batched PyTorch.

    python -m bench.speed.heads [--seconds 0.5] [--threads 1]

Episodes are 5-way 5-shot with 75 queries, of 384 features at unit length. The peers are
scikit-learn and easyfsl. Only easyfsl's methods are imported, so `pip install --no-deps easyfsl`
is enough; without it, its rows are left empty.
"""

import importlib.machinery
import importlib.util
import itertools
import sys
from functools import partial

import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import fastfs
from bench import results, timer
from fastfs.nn.iterative import IterativeHead
from fastfs.nn.names import HEADS
from fastfs.profiling.plain.iterative import FORMS
from fastfs.profiling.report import scaled

WAY, SHOT, QUERY, WIDTH = 5, 5, 15, 384
LABELS = torch.arange(WAY).repeat_interleave(SHOT)
BATCHES = (16, 64, 256)  # each batched form runs at the size that suits it best
EASYFSL = {
    "bd-cspn": ("bd_cspn", "BDCSPN"),
    "laplacian-shot": ("laplacian_shot", "LaplacianShot"),
    "tim": ("tim", "TIM"),
    "pt-map": ("pt_map", "PTMAP"),
}
# easyfsl's PT-MAP neither centres nor normalises, and drops negative features.
AS_EASYFSL = {"pt-map": {"steps": 10, "center": False, "normalize": False}}


def episodes(count):
    """Support and query, of classes that overlap about as much as topics of sentences do."""
    torch.manual_seed(0)
    labels = torch.cat([LABELS, torch.arange(WAY).repeat_interleave(QUERY)])
    topics = torch.randn(count, len(labels), 48) + 0.4 * torch.randn(count, WAY, 48)[:, labels]
    rows = F.normalize(topics @ torch.randn(48, WIDTH) + 2 * torch.randn(WIDTH), dim=2)
    return [part.contiguous() for part in rows.split([WAY * SHOT, WAY * QUERY], 1)]


def peer_of(name):
    """Its name, and a function from one episode's support and query to logits."""
    if name == "logistic":
        return "scikit-learn", lambda support, query: torch.from_numpy(
            LogisticRegression().fit(support.numpy(), LABELS.numpy()).decision_function(query)
        )
    found = importlib.util.find_spec("easyfsl")
    if name in EASYFSL and found is None:
        print(f"easyfsl is left out for {name}: it is not installed", file=sys.stderr)
    if name not in EASYFSL or found is None:
        return "", None
    # An empty package stands in for easyfsl.methods, whose __init__ imports torchvision.
    spec = importlib.machinery.ModuleSpec("easyfsl.methods", None, is_package=True)
    spec.submodule_search_locations = [f"{found.submodule_search_locations[0]}/methods"]
    sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec))
    file, kind = EASYFSL[name]
    model = getattr(importlib.import_module(f"easyfsl.methods.{file}"), kind)()

    def run(support, query):
        model.process_support_set(support, LABELS)
        return model(query)

    return "easyfsl", run


def timed(form, batches, seconds):
    """The median seconds an episode, and the predictions of the batches that there was time for."""
    turns, logits = itertools.cycle(enumerate(batches)), {}

    def call():
        place, batch = next(turns)
        logits[place] = form(*batch)

    median = timer.race({"form": call}, seconds)["form"].median
    predictions = [each.reshape(-1, WAY * QUERY, WAY).argmax(2) for each in logits.values()]
    return median / len(predictions[0]), torch.cat(predictions)


def fastest(forms, data, seconds, sizes):
    split = [list(zip(*(part.split(size) for part in data), strict=True)) for size in sizes]
    runs = [timed(form, batches, seconds) for form in forms for batches in split]
    return min(runs, key=lambda run: run[0])


def beside(ours, theirs):
    count = min(len(ours[1]), len(theirs[1]))
    same = (ours[1][:count] == theirs[1][:count]).double().mean()
    return [scaled(theirs[0], "s"), f"{theirs[0] / ours[0]:,.1f}x", f"{same:.2%} of {count}"]


def row(name, data, seconds):
    head = HEADS[name](**AS_EASYFSL.get(name, {}))
    data = [part.relu() for part in data] if name == "pt-map" else data
    targets = F.one_hot(LABELS).T.float()

    def module(support, query):
        return head(support, LABELS, query, way=WAY)

    def plain(form, support, query):
        return form(support, targets, query, head)

    ours = fastest([module], data, seconds, BATCHES)
    cells = [f"`{name}`", scaled(ours[0], "s"), "", "", ""]
    if name not in AS_EASYFSL:  # the plain forms follow the default settings
        with fastfs.backend("reference"):
            forms = [module, *(partial(plain, form) for form in FORMS[name])]
            cells[2:] = beside(ours, fastest(forms, data, seconds, BATCHES))
    peer, run = peer_of(name)
    if run is None:
        return [*cells, "", "", "", ""]
    return [*cells, peer, *beside(ours, timed(run, list(zip(*data, strict=True)), 4 * seconds))]


def main():
    parser = results.parser(__doc__)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each form and batch size")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("heads", nargs="*", help="by default, all")
    options = parser.parse_args()
    names = options.heads or [name for name in HEADS if issubclass(HEADS[name], IterativeHead)]
    torch.set_num_threads(options.threads)
    with torch.no_grad(), threadpool_limits(options.threads, "blas"):
        data = episodes(max(BATCHES))
        rows = [row(name, data, options.seconds) for name in names]
    header = ["Head", "fastfs", "Batched PyTorch", "Over batched PyTorch", "Same as PyTorch"]
    header += ["Peer", "Its time", "Over the peer", "Same as the peer"]
    results.report(options, "speed/heads", header, rows)
    print("Times are for one episode. Same: the share of equal predictions, in so many episodes.")


if __name__ == "__main__":
    main()
