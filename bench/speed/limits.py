"""Each op's share of the machine's limit, as `fastfs profile OP` reports it, for docs/speed.md.

    python -m bench.speed.limits [OP ...] [--seconds 1]

The limit is the least time that an op's arithmetic or its memory traffic could take, at peak rates
that are measured before and after its calls. fastfs/profiling/costs.py says what is counted.
"""

import torch

from bench import results
from fastfs.profiling.data import RandomData, shape_for
from fastfs.profiling.report import profile

BOTH_PASSES = ("ridge", "pool", "bilstm", "attention", "path")
FORWARD_ONLY = ("episodes", "signal", "logistic", "soft-kmeans", "tim", "draw", "gather")


def measured(op, backward, seconds):
    """The share of the limit, and whether arithmetic or bandwidth sets that."""
    data = RandomData(shape_for(op), torch.float32, torch.device("cpu"), 0)
    record, _ = profile(op, data, backward=backward, seconds=seconds)
    return [f"{record['share_of_limit']:.0%}", record["bound"]]


def main():
    parser = results.parser(__doc__)
    parser.add_argument("ops", nargs="*", metavar="OP", default=[*BOTH_PASSES, *FORWARD_ONLY])
    parser.add_argument("--seconds", type=float, default=1.0, help="for each op and pass")
    options = parser.parse_args()
    rows = []
    for op in options.ops:
        backward = measured(op, True, options.seconds) if op in BOTH_PASSES else ["", ""]
        rows.append([op, *measured(op, False, options.seconds), *backward])
    header = ["Op", "Forward", "Set by", "With backward", "Then set by"]
    results.report(options, "speed/limits", header, rows)


if __name__ == "__main__":
    main()
