import shutil
import sys
from pathlib import Path

import pytest
from commands import runner
from topics import write_topics


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `fastfs` in a folder that has the topics, and mine.py."""
    monkeypatch.chdir(write_topics(tmp_path))
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr("fastfs.experiments.fitting.SWEEP_EPISODES", 40)
    shutil.copy(Path(__file__).parents[1] / "own_methods.py", "mine.py")
    return runner(monkeypatch, capsys)
