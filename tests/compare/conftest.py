import json
import shutil
import sys
from pathlib import Path

import pytest
from topics import write_topics

from fastfs.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `fastfs` in a folder that has the topics, and mine.py."""
    monkeypatch.chdir(write_topics(tmp_path))
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr("fastfs.methods.sweep.EPISODES", 40)
    shutil.copy(Path(__file__).parents[1] / "own_methods.py", "mine.py")

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["fastfs", *line.split(), "--device", "cpu"])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert ended.value.code == status, err
        return err if status else json.loads(out) if "--json" in line else out

    return run
