import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from topics import write_topics

from fastfs.classify import TrainedModel
from fastfs.cli import main


@pytest.fixture
def fastfs(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder of toy data; gives its status, stdout and stderr."""
    monkeypatch.chdir(write_topics(tmp_path))

    def run(line):
        monkeypatch.setattr(sys, "argv", ["fastfs", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


TRAIN = "train data.jsonl --vectors vectors.txt --out model --query 10 --max-steps 20"


@pytest.mark.parametrize("options", ["--splits splits.json", "--seed 4 --variant paper --shot 1"])
def test_eval_repeats_what_train_reported(fastfs, options):
    status, out, _ = fastfs(f"{TRAIN} {options} --episodes 50 --json")
    trained = json.loads(out)
    assert status == 0 and trained["episodes"] == 50 and trained["accuracy"] > 0.3
    status, out, _ = fastfs(f"eval model data.jsonl --episodes 50 --seed {trained['seed']} --json")
    assert status == 0 and json.loads(out) == trained


def test_the_encoders_settings_are_saved_and_used_again(fastfs, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTFS_CACHE", str(tmp_path / "cache"))
    encoder = Path(__file__).parents[1] / "classify" / "fixtures" / "sentence-model"
    shutil.copytree(encoder, "encoder")
    options = "--model signatures-joint --encoder encoder --precision int8 --long mean"
    status, trained, _ = fastfs(f"{TRAIN} {options} --episodes 20 --json")
    saved = TrainedModel.load("model").encoder
    assert (status, saved["precision"], saved["long"]) == (0, "int8", "mean")
    assert fastfs("eval model data.jsonl --episodes 20 --json")[:2] == (0, trained)


def test_eval_takes_other_sizes_and_warns_of_training_classes(fastfs, caplog):
    fastfs(f"{TRAIN} --episodes 1")
    status, out, _ = fastfs("eval model data.jsonl --way 7 --shot 1 --part all --episodes 9")
    assert status == 0 and out.startswith("7-way 1-shot accuracy on all classes")
    assert "5 of these 15 classes trained the model" in caplog.text


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (TRAIN.replace("data.jsonl", "absent.csv"), "absent.csv"),
        (TRAIN.replace("vectors.txt", "./absent.vec"), "no vectors at"),
        (f"{TRAIN} --shot 11", "has 20 rows, but shot 11 and query 10 need 21"),
        (f"{TRAIN} --way 6", "need 18 classes"),
        (f"{TRAIN} --variant draft", "unknown variant"),
        (f"{TRAIN} --model oracle", "unknown model"),
        (f"{TRAIN} --long mean", "signatures reads no encoder, so leave out"),
        (f"{TRAIN} --device cuda:99", "GPUs"),
        (f"{TRAIN} --out splits.json", "is not a folder"),
        (f"{TRAIN} --out data.jsonl", "data.jsonl is not a folder"),
        ("eval absent data.jsonl", "no model at absent"),
    ],
)
def test_a_mistake_is_one_message_and_status_2(fastfs, line, cause):
    status, out, err = fastfs(line)
    assert (status, out) == (2, "")
    assert cause in err and err.startswith("error: ") and err.count("\n") == 1


def test_a_bad_file_gives_its_name_and_line(fastfs, tmp_path):
    with open(tmp_path / "data.jsonl", "a") as file:
        file.write('{"text": "cut off\n')
    status, _, err = fastfs(TRAIN)
    assert status == 2 and "data.jsonl" in err and "line 301" in err


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_saves_its_best_weights(tmp_path, stop):
    program = f"""
import os, signal
from fastfs.cli import main
from fastfs.episodes.training import episodic as training
signal.signal(signal.SIGINT, signal.default_int_handler)
advance = training._Run.advance
def stopped(run, due):
    advance(run, due)
    if due == 200:
        os.kill(os.getpid(), {int(stop)})
training._Run.advance = stopped
main()
"""
    command = [
        sys.executable,
        "-c",
        program,
        *f"{TRAIN} --splits splits.json --learning-rate 0.02 --max-steps 9999".split(),
    ]
    done = subprocess.run(command, cwd=write_topics(tmp_path), capture_output=True, text=True)
    assert done.returncode == 130, done.stderr
    run = TrainedModel.load(tmp_path / "model").training
    assert run["interrupted"] and run["best_step"] == 100


def test_an_interrupted_run_replaces_no_finished_or_better_model(fastfs, monkeypatch):
    from fastfs.episodes.training.episodic import _Run

    def run(options, stop=None, advance=_Run.advance):
        def advance_or_stop(self, due):
            advance(self, min(due, stop or due))
            if self.steps == stop:
                raise KeyboardInterrupt

        monkeypatch.setattr(_Run, "advance", advance_or_stop)
        line = f"{TRAIN} --splits splits.json --learning-rate 0.02 --max-steps 102 --episodes 1"
        status, _, err = fastfs(f"{line} {options}")
        held = TrainedModel.load("model").training
        return status, "stays" in err, held["steps"], held["interrupted"]

    assert run("", stop=1) == (130, False, 1, True)
    assert run("", stop=101) == (130, False, 101, True)
    assert run("--patience 5", stop=1) == (130, True, 101, True)
    assert run("--max-steps 2") == (0, False, 2, False)
    assert run("--overwrite", stop=1) == (130, True, 2, False)


def test_a_finished_model_is_replaced_only_on_request(fastfs):
    line = f"{TRAIN} --episodes 1 --max-steps 1 --model"
    fastfs(f"{line} avg+proto")
    status, _, err = fastfs(f"{line} avg")
    assert status == 2 and "--overwrite" in err and TrainedModel.load("model").name == "avg+proto"
    assert fastfs(f"{line} avg --overwrite")[0] == 0
    assert TrainedModel.load("model").name == "avg+ridge"


@pytest.mark.parametrize("flag", ["--export-episodes", "--export-predictions", "--checkpoint"])
def test_eval_replaces_its_own_file_and_no_other(fastfs, flag):
    fastfs(f"{TRAIN} --episodes 1 --model avg+nearest")
    line = f"eval model data.jsonl --episodes 2 {flag} file"
    assert fastfs(line)[0] == fastfs(line)[0] == 0
    Path("file").write_text("mine")
    assert fastfs(line)[0] == 2 and Path("file").read_text() == "mine"
    assert fastfs(f"{line} --overwrite")[0] == (2 if flag == "--checkpoint" else 0)


def test_a_text_far_longer_than_the_rest_is_named_once(fastfs, caplog):
    line = f"{TRAIN} --max-steps 1 --episodes 1 --lam 0.1,1 --overwrite"
    with open("data.jsonl", "a") as file:
        file.write(json.dumps({"text": "filler0 " * 2500, "label": 0}) + "\n")
    assert fastfs(f"{line} --max-tokens 500")[0] == 0 and "longer" not in caplog.text
    assert fastfs(line)[0] == 0 and caplog.text.count("row 300 has 2,500") == 1


def test_untrained_weights_are_called_so(fastfs):
    assert "untrained" in fastfs(f"{TRAIN} --episodes 2 --max-steps 0")[1]
    assert json.loads(fastfs("eval model data.jsonl --episodes 2 --json")[1])["untrained"]
    assert TrainedModel.load("model").training["untrained"]


@pytest.mark.parametrize(("model", "expected"), [("signatures", 2), ("avg+nearest", 0)])
def test_a_users_own_checkpoint_file_stays(fastfs, tmp_path, model, expected):
    (tmp_path / "model").mkdir()
    (path := tmp_path / "model" / "checkpoint.safetensors").write_text("mine")
    status, _, err = fastfs(f"{TRAIN} --model {model} --episodes 1")
    assert status == expected and path.read_text() == "mine"
    assert status == 0 or "move it away" in err


def test_doctor_names_the_kernels_and_checks_the_backends(fastfs):
    status, out, _ = fastfs("doctor --json --device cpu")
    found = json.loads(out)
    assert status == 0 and found["checks"]["native"]["status"] == "ok"
    assert found["kernels"]["bilstm"] == f"cpu ({found['instruction_set']})"


def test_doctor_fails_on_a_wrong_kernel(fastfs, monkeypatch):
    from fastfs.ops.signal import cpu

    right = cpu.forward
    monkeypatch.setattr(cpu, "forward", lambda *given: 1.01 * right(*given))
    status, out, _ = fastfs("doctor --device cpu")
    assert status == 1 and "FAILED: largest relative error 1.0e-02, in signal" in out


def test_the_demo_learns_from_its_sample(fastfs):
    status, out, _ = fastfs("demo --json")
    assert status == 0 and json.loads(out)["accuracy"] > 0.5
