"""fastfs profile"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import torch
import typer

from fastfs import nn, ops
from fastfs.cli import common
from fastfs.cli.common import Device, Json, Overwrite, Precision, Seed
from fastfs.cli.groups import spreads_groups
from fastfs.errors import InputError
from fastfs.ops import backends
from fastfs.overwriting import check_outputs
from fastfs.profiling import measure, report
from fastfs.profiling.data import TARGETS, RandomData, shape_for, target_named
from fastfs.profiling.workloads import UNCOUNTED, WORKLOADS

_DTYPES = ("float32", "float64", "float16", "bfloat16")
_PICTURES = (".png", ".svg", ".pdf")
_OTHERS = ", ".join(name for name in TARGETS if name not in (*ops.__all__, *nn.__all__))
# `draw` and `gather` do no arithmetic.
_WITH_ROOFLINE = tuple(op for op in WORKLOADS if op not in ("draw", "gather", *UNCOUNTED))


def _size(text: str) -> Any:
    return typer.Option(min=1, max=2**31 - 1, metavar="N", help=text)


@dataclass(frozen=True)
class Sizes:
    """Sizes of the random data"""

    batch: Annotated[
        int | None,
        _size("Episodes in a call; hice's words; or texts to encode or pool."),
    ] = None
    way: Annotated[int | None, _size("Classes in an episode.")] = None
    shot: Annotated[int | None, _size("Labelled rows per class; for hice, contexts.")] = None
    query: Annotated[int | None, _size("Rows to classify per class.")] = None
    width: Annotated[int | None, _size("Values in a vector.")] = None
    length: Annotated[int | None, _size("Mean tokens in a text.")] = None
    hidden: Annotated[int | None, _size("Units in each direction of the biLSTM.")] = None
    words: Annotated[int | None, _size("Rows in the table of word vectors.")] = None
    classes: Annotated[int | None, _size("Classes that episodes are drawn from.")] = None
    rows: Annotated[int | None, _size("Texts in each of those classes.")] = None


@spreads_groups
def profile(
    target: Annotated[
        str,
        typer.Argument(
            metavar="OP", help=f"A name from fastfs.ops or fastfs.nn, or one of {_OTHERS}."
        ),
    ],
    backward: Annotated[
        bool, typer.Option("--backward", help="Add the backward pass; for a model, train.")
    ] = False,
    *,
    sizes: Sizes,
    encoder: Annotated[
        str | None, typer.Option(help="For encoder: the model's hub name or folder.")
    ] = None,
    precision: Precision = None,
    dtype: Annotated[str, typer.Option(help=f"{', '.join(_DTYPES)}.")] = "float32",
    backend: Annotated[str, typer.Option(help=f"{', '.join(backends.BACKENDS)}.")] = "auto",
    threads: Annotated[
        int | None,
        typer.Option(min=1, max=1024, metavar="N", help="CPU threads. Default: torch's."),
    ] = None,
    seconds: Annotated[float, typer.Option(help="How long to keep timing calls.")] = 1.0,
    roofline: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Draw the roofline: .png, .svg or .pdf.")
    ] = None,
    trace: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write a Chrome trace of three calls.")
    ] = None,
    nvtx: Annotated[
        bool, typer.Option("--nvtx", help="End with three calls in NVTX ranges, for Nsight.")
    ] = False,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Measure the speed of an op, a module or a model.

    Its time is split by stage. An op or a module is also set beside plain PyTorch, and against
    this machine's limits. The limit is the least time that the op's arithmetic or its memory
    traffic could take, at peak rates that are measured before and after the calls. The error is
    the largest relative one against float64. Peak memory counts new tensors, and not a kernel's
    scratch space. UNSOUND means that other programs took over a fifth of the cores' time, or that
    the median was over 1.5 times the fastest call, so run it again on an idle machine.

    \b
    Examples:
      fastfs profile ridge --backward
      fastfs profile PrototypeHead --batch 1 --way 20
      fastfs profile signatures --batch 8
    """
    target = target_named(target)
    shape = shape_for(target, **{name: size for name, size in vars(sizes).items() if size})
    chosen = common.pick_device("cpu" if (target, device) == ("encoder", "auto") else device)
    if target != "encoder" and (encoder or precision):
        raise InputError("--encoder and --precision are for `fastfs profile encoder`")
    _check_settings(dtype, backend, chosen, seconds, nvtx)
    _check_outputs(target, roofline, trace)
    check_outputs({"--roofline": roofline, "--trace": trace}, overwrite=overwrite)
    if threads is not None:
        torch.set_num_threads(threads)
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler logs each start and stop
    torch.manual_seed(seed)
    data = RandomData(shape, getattr(torch, dtype), chosen, seed)
    model = _encoder(encoder, precision, data, backward) if target == "encoder" else None
    with backends.backend(backend):
        record, call = report.profile(
            target, data, backward=backward, seconds=seconds, encoder=model
        )
        common.emit(record, report.table(record), as_json)
        if trace is not None:
            measure.write_trace(call, chosen, trace)
        if nvtx:
            measure.emit_nvtx(call, chosen)
    if roofline is not None:
        from fastfs.profiling.picture import draw_roofline

        draw_roofline(record, roofline)


def _encoder(name: str | None, precision: str | None, data: RandomData, backward: bool) -> Any:
    from fastfs.encoders.sentence import DEFAULT_SENTENCE_MODEL, SentenceEncoder
    from fastfs.encoders.trainable import TrainableEncoder

    if data.dtype != torch.float32 or data.device.type != "cpu":
        raise InputError("the encoder is profiled on the CPU, and --precision sets its numbers")
    kind = TrainableEncoder if backward else SentenceEncoder
    return kind(name or DEFAULT_SENTENCE_MODEL, precision=precision or "auto")


def _check_settings(
    dtype: str, backend: str, device: torch.device, seconds: float, nvtx: bool
) -> None:
    for option, value, known in (
        ("dtype", dtype, _DTYPES),
        ("backend", backend, backends.BACKENDS),
    ):
        if value not in known:
            raise InputError(f"--{option} must be one of {', '.join(known)}; got {value!r}")
    try:
        with backends.backend(backend):
            backends.describe("pool", device, torch.float32)
    except RuntimeError as error:  # unavailable, at all or on this device
        raise InputError(str(error)) from None
    if not 0 <= seconds <= 3600:
        raise InputError(f"--seconds must be from 0 to 3600; got {seconds}")
    if nvtx and device.type != "cuda":
        raise InputError("--nvtx needs a GPU; on a CPU, use --trace")


def _check_outputs(target: str, roofline: Path | None, trace: Path | None) -> None:
    if roofline is not None and target not in _WITH_ROOFLINE:
        raise InputError(f"{target} has no roofline; these do: {', '.join(_WITH_ROOFLINE)}")
    if roofline is not None and roofline.suffix.lower() not in _PICTURES:
        raise InputError(f"--roofline must end in {', '.join(_PICTURES)}; got {roofline.name}")
    for path in filter(None, (roofline, trace)):
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise InputError(f"cannot write {path}: its folder is missing, or it is read-only")
