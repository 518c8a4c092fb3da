"""Runs `fastfs` in child processes: alone, as the ranks of a job on loopback, or until killed."""

import itertools
import multiprocessing
import os
import pkgutil
import signal
import socket
import sys
import tempfile
from pathlib import Path

import torch

# Children fork from one server that has done the slow imports.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["fastfs.cli", "fastfs.compare", "scipy.special", "torch._dynamo"])
LOOPBACK = {
    "MASTER_ADDR": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def run(line, folder, *, ranks=1, kill=None):
    """Each rank's exit status, and all of stdout.

    `kill` is (rank, "module:Class.method", n): that rank gets SIGKILL at the method's n-th call.
    """
    job = LOOPBACK | {"MASTER_PORT": str(free_port()), "WORLD_SIZE": str(ranks)}
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "stdout")
        children = [
            _CONTEXT.Process(target=_rank, args=(line, folder, job, rank, kill, output))
            for rank in range(ranks)
        ]
        for child in children:
            child.start()
        try:
            for child in children:
                child.join(300)
            return [child.exitcode for child in children], output.read_text()
        finally:
            for child in children:
                child.kill()


def _rank(line, folder, job, rank, kill, output):
    from fastfs.cli import main

    torch.set_num_threads(1)
    os.chdir(folder)
    os.environ.update(job, RANK=str(rank))
    if kill and kill[0] == rank:
        owner, _, name = kill[1].rpartition(".")
        method, calls = pkgutil.resolve_name(kill[1]), itertools.count(1)

        def fatal(*arguments, **options):
            if next(calls) == kill[2]:
                os.kill(os.getpid(), signal.SIGKILL)
            return method(*arguments, **options)

        setattr(pkgutil.resolve_name(owner), name, fatal)
    with open(output, "a") as sys.stdout:
        sys.argv = ["fastfs", *line.split(), "--device", "cpu"]
        try:
            main()
        finally:
            sys.stdout.flush()
            sys.stdout = sys.__stdout__
