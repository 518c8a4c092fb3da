"""Which training runs are over on a CPU before a GPU has got going."""

import statistics

from fastfs.episodes import Schedule
from fastfs.experiments.task import Task
from fastfs.methods.registry import Method
from fastfs.text import Documents

# Two cores take about 15 s over this many. Compiling a GPU's kernels takes longer than that.
_FEW_TOKENS = 20_000_000


def quicker_on_cpu(method: Method, documents: Documents, task: Task, schedule: Schedule) -> bool:
    """Whether the run is that small. Its word vectors must come from a table, not a model."""
    if not method.native or method.settings or task.uneven or documents.spans is not None:
        return False
    sample = documents.raw[:: 1 + len(documents) // 1000]
    length = statistics.fmean(len(text.split()) for text in sample)
    episodes = schedule.max_steps * schedule.batch_size
    return episodes * task.way * (task.shot + task.query) * length <= _FEW_TOKENS
