import pytest
import typer

from fastfs.cli import app
from fastfs.cli.flags import flags_of, with_flags


@pytest.mark.parametrize(
    ("words", "message", "reworded"),
    [
        (["train", "x.csv"], "pass `skip_small=True`", "pass --skip-small"),
        (["fit"], 'try `encoding="utf-16"` or `vectors=`', "try --encoding utf-16 or --vectors"),
        (["fit"], "`use_names=False`", "--no-names"),
        (["oov", "embed"], "name it with `vectors=`", "name it with --vectors"),
        (["doctor"], "no such flag: `vectors=`", "no such flag: `vectors=`"),
    ],
)
def test_an_argument_is_named_by_the_running_commands_flag(words, message, reworded):
    assert with_flags(message, flags_of(typer.main.get_command(app), words)) == reworded
