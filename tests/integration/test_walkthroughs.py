"""The walk-throughs and the README show what the product gives."""

from pathlib import Path

import pytest
from pages import agrees, follow

ROOT = Path(__file__).parents[2]
WALKTHROUGHS = sorted((ROOT / "docs" / "walkthroughs").glob("*.md"))


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(path):
    outputs = list(follow(path.read_text("utf-8")))
    assert outputs
    for shown, printed in outputs:
        assert agrees(shown, printed), f"{path.name} shows\n{shown}\nbut prints\n{printed}"


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.parametrize("path", WALKTHROUGHS, ids=lambda path: path.stem)
def test_a_walkthrough_prints_what_it_shows(path):
    check(path)
    if path.stem == "new-words":  # the README uses its model
        check(ROOT / "README.md")


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        ("Fitted 12 rows.\nAccuracy:   85.0%, loss -0.31.", True),
        ("Fitted ... Accuracy: 85.4%, loss -0.30.", True),
        ("...\nAccuracy: 85.0%, ...", True),
        ("Fitted 13 rows. ...", False),
        ("... Accuracy: 83.0%, ...", False),
        ("... loss 0.31.", False),
        ("Fitted 12 rows.", False),
        ("", False),
    ],
)
def test_shown_output_may_only_be_cut_or_rounded(shown, expected):
    assert agrees(shown, "Fitted 12 rows.\nAccuracy: 85.0%, loss -0.31.\n") == expected


def test_a_command_that_fails_stops_the_page():
    with pytest.raises(AssertionError, match="status 2"):
        list(follow("```sh\nfastfs predict absent new.csv\n```"))
