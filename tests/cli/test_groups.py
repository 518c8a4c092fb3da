"""A group of options reaches its command as one value."""

import typer
from typer.testing import CliRunner

from fastfs.cli.groups import EncoderOptions, LabelledFile, spreads_groups


def test_a_group_is_spread_into_flags_and_gathered_again():
    app, seen = typer.Typer(), []

    @app.command()
    @spreads_groups
    def command(name: str, *, file: LabelledFile, times: int = 1, encoder: EncoderOptions):
        seen.append((name, file, times, encoder))

    words = ["a", "--label-column", "intent", "--times", "2", "--long", "mean"]
    assert CliRunner().invoke(app, words).exit_code == 0
    assert seen == [("a", LabelledFile(label_column="intent"), 2, EncoderOptions(long="mean"))]
    assert CliRunner().invoke(app, ["a", "--long", "other"]).exit_code == 2
