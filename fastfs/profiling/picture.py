"""The roofline picture of an op's profile."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from fastfs.profiling.report import Figures, scaled, title
from fastfs.storage import atomic_write


def draw_roofline(record: Figures, path: Path) -> None:
    rate, bandwidth = record["peak_flops_per_second"], record["peak_bytes_per_second"]
    intensity, corner = record["flops"] / record["bytes"], rate / bandwidth
    reached = record["flops"] / record["seconds"]["median"]
    across = np.array([min(intensity, corner) / 8, corner, max(intensity, corner) * 8])
    roof = (
        f"limit: {scaled(rate, 'FLOP')}/s, and {scaled(bandwidth, 'B')}/s "
        f"over {scaled(record['working_set_bytes'], 'B')}"
    )
    point = f"{record['kernel']}: {record['share_of_limit']:.0%} of the limit"

    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    axes.loglog(across, np.minimum(across * bandwidth, rate) / 1e9, color="0.3", label=roof)
    axes.vlines(intensity, reached / 1e9, min(intensity * bandwidth, rate) / 1e9, linestyles=":")
    axes.plot(intensity, reached / 1e9, "o", label=point)
    axes.set(xlabel="FLOP a byte", ylabel="GFLOP/s", title=f"{title(record)}, {record['device']}")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", frameon=False)
    with atomic_write(path, "wb") as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)
