"""How fastfs's own time grows with threads, text length, episodes and the number of classes.

    python -m bench.speed.scaling

Each check compares the time for a unit of work across its settings.
"""

import itertools
from functools import partial

import torch

import fastfs
from bench import results, timer
from fastfs.profiling.data import RandomData, shape_for
from fastfs.profiling.measure import peak_memory
from fastfs.profiling.report import scaled
from fastfs.profiling.steps import signature_model, signatures_step
from fastfs.profiling.workloads import WORKLOADS

TIMED = [
    ("ridge", False),
    ("ridge", True),
    ("pool", False),
    ("pool", True),
    ("bilstm", False),
    ("bilstm", True),
    ("signal", False),
    ("signatures", False),
    ("signatures", True),
]
LENGTHS = {12: 84, 500: 2}  # with batches that hold as many tokens
EPISODES = {"episodes": 8192, "signatures": 128}
POOLS = {
    "20 classes of 100": [100] * 20,
    "4,500 classes of 10": [10] * 4500,
    "5 classes, one of 5 million": [5_000_000] + [100] * 4,
}


def data_for(target, **sizes):
    return RandomData(shape_for(target, **sizes), torch.float32, timer.CPU, 0)


def call_for(target, backward, data):
    if target == "signatures":
        return signatures_step(data, backward)
    return WORKLOADS[target](data).call(backward)


def named(target, backward):
    return target + " with backward" * backward


# A check gives its title and unit, and then each setting with its call and that call's units.


def threads():
    def settings(call, episodes):
        before = torch.get_num_threads()
        for count in (1, 2):
            torch.set_num_threads(count)  # until the next setting is asked for
            yield count, call, episodes
        torch.set_num_threads(before)

    for target, backward in [*TIMED, ("episodes", False)]:
        data = data_for(target)
        each = settings(call_for(target, backward, data), data.shape.batch)
        yield f"threads: {named(target, backward)}", "episode", each
    step = signatures_step(data_for("signatures", batch=1), True)
    yield "threads: a training step of one episode", "episode", settings(step, 1)


def lengths():
    def settings(target, backward):
        for length, batch in LENGTHS.items():
            data = data_for(target, length=length, batch=batch)
            yield length, call_for(target, backward, data), data.shape.documents * length

    for job in TIMED[2:]:
        yield f"length: {named(*job)}", "token", settings(*job)


def more_episodes():
    def settings(target):
        data = data_for(target)
        source = data.features() if target == "episodes" else signature_model(data)
        for count in (EPISODES[target], 10 * EPISODES[target]):
            call = partial(fastfs.evaluate, source, data.sampler(), episodes=count)
            yield f"{count:,}, in {scaled(peak_memory(call, timer.CPU), 'B')}", call, count

    yield "episodes: evaluate on features", "episode", settings("episodes")
    yield "episodes: evaluate the signature model", "episode", settings("signatures")


def pools():
    def sampling(sizes):
        labels, starts = torch.repeat_interleave(torch.tensor(sizes)), itertools.count(step=4096)
        sampler = fastfs.EpisodeSampler(labels, way=5, shot=5, query=5)
        return lambda: sampler.sample(next(starts), 4096)

    yield "sampler", "episode", ((name, sampling(sizes), 4096) for name, sizes in POOLS.items())


def main():
    parser = results.parser(__doc__)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each setting")
    options, rows = parser.parse_args(), []
    for check, unit, settings in itertools.chain(threads(), lengths(), more_episodes(), pools()):
        first = None
        for setting, call, units in settings:
            each = timer.race({setting: call}, options.seconds)[setting].median / units
            first = first or each
            rows.append([check, setting, f"{scaled(each, 's')}/{unit}", f"{first / each:.2f}x"])
    header = ["Check", "Setting", "Time", "Speed over the first"]
    results.report(options, "speed/scaling", header, rows)


if __name__ == "__main__":
    main()
