"""An option means the same in every command, and commands follow the settings that the service follows."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import typer
from typer.testing import CliRunner

from ogive.cli.main import app

COMMANDS = typer.main.get_command(app).commands
# Their options choose among a service's responses, and read no file.
OF_THE_HISTORY = {"correct", "export"}
READERS = sorted(COMMANDS.keys() - {"demo", "serve", "backup", "restore"} - OF_THE_HISTORY)
# A fit's own: the model's name and size, and what its prior is for.
OF_EACH_FIT = {"--model", "--dimensions", "--prior"}


def options_of(command):
    return {each.opts[0]: each for each in COMMANDS[command].params if each.opts[0].startswith("--")}


def ogive(arguments, code=0):
    result = CliRunner().invoke(app, arguments.split())
    assert result.exit_code == code, result.output
    return result.output


@pytest.fixture
def log(tmp_path, monkeypatch):
    """Forty subjects answer ten items in each of two sittings, half an hour apart."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    subject, turn = np.indices((40, 20)).reshape(2, -1)
    item = random.random((40, 20)).argsort().ravel()
    right = random.logistic(size=800) < 1 + random.normal(0, 1.5, 40)[subject]
    time = 1.7e9 + turn + 1800 * (turn >= 10)
    table = pl.DataFrame({"subject": subject, "item": item, "score": right * 1, "time": time, "scale": "x"})
    table.write_csv("log.csv")
    return table


def test_an_option_has_one_help_text():
    texts = defaultdict(set)
    for command in COMMANDS.keys() - OF_THE_HISTORY:
        for name, option in options_of(command).items():
            texts[name, option.metavar if name == "--out" else ""].add(
                option.help.removesuffix(" Repeatable.")
            )
    assert {name for (name, _), own in texts.items() if len(own) > 1} <= OF_EACH_FIT | {"--out", "--from"}
    assert {kind for name, kind in texts if name == "--out"} == {"DIR", "FILE"}


@pytest.mark.parametrize("command", READERS)
def test_every_reader_takes_the_reading_options(command):
    options = options_of(command)
    assert {"--config", "--min-score", "--max-score"} <= options.keys()
    assert "--metric" in options or command == "leaderboard"
    assert "--scale" in options or "--as-scale" in options


@pytest.mark.parametrize(
    "command", ["demo", "export", *(f"{name} log.csv" for name in READERS if "--out" in options_of(name))]
)
def test_a_wrong_kind_of_target_is_refused(log, command):
    is_folder = options_of(command.split()[0])["--out"].metavar != "FILE"
    Path("taken").touch() if is_folder else Path("taken").mkdir()
    assert "taken" in ogive(f"{command} --out taken", code=2)


@pytest.mark.parametrize(
    ("command", "result"),
    [
        ("calibrate --out out.csv", "out.csv"),
        ("diagnose --out out", "out/subjects.csv"),
        ("learning --out out", "out/effects.csv"),
        ("trace --models elo --out out", "out/predictions.csv"),
    ],
)
def test_a_scale_where_lower_is_better_is_turned(log, command, result):
    def written(arguments):
        ogive(f"{command} {arguments}")
        return Path(result).read_text()

    log.with_columns(score=1 - pl.col("score")).write_csv("faults.csv")
    Path("ogive.toml").write_text("[scales.x]\nlower_is_better = true\n")
    assert written("faults.csv --config ogive.toml") == written("log.csv")
    assert written("faults.csv --config ogive.toml --higher-is-better") != written("log.csv")


def test_the_session_gap_comes_from_the_settings(log, monkeypatch):
    plan = "schedule log.csv --budget 90 --horizon 60"
    assert "nobody in the log has a break" in ogive(plan, code=2)
    assert "first session to the last" not in ogive("learning log.csv")
    monkeypatch.setenv("OGIVE_DEFAULTS__SESSION_GAP_MINUTES", "10")
    assert "recommended" in ogive(plan)
    assert "first session to the last" in ogive("learning log.csv")


@pytest.mark.parametrize("command", ["learning log.csv", "simulate log.csv", "subset --scale x"])
def test_the_bank_comes_from_the_settings(log, command):
    Path("ogive.toml").write_text("[scales.x]\nbank = 'absent.csv'\n")
    assert "absent.csv" in ogive(f"{command} --config ogive.toml", code=2)


def test_the_gates_rate_comes_from_the_settings_unless_it_is_given(log):
    Path("ogive.toml").write_text("[scales.x]\nfalse_alarm_rate = 0.01\n")
    gate = "compare log.csv log.csv --subject 0 --config ogive.toml"
    assert "false-alarm rate 1%" in ogive(gate)
    assert "false-alarm rate 10%" in ogive(f"{gate} --false-alarm-rate 0.1")


def test_scale_chooses_rows_and_as_scale_moves_them(log):
    pl.concat([log, log.with_columns(scale=pl.lit("y"))]).write_csv("both.csv")
    for option, scales in ("", ["x", "y"]), ("--scale y", ["y"]), ("--as-scale z", ["z"]):
        ogive(f"forecast both.csv --subject 0 --ahead 1d --out out {option}")
        assert pl.read_csv("out/forecasts.csv")["scale"].unique().sort().to_list() == scales
    assert "no response is on the scale 'z'" in ogive("forecast both.csv --scale z", code=2)


def test_a_bank_of_hardly_answered_items_comes_with_a_warning(log):
    log.filter(pl.col("subject") < 9).write_csv("few.csv")
    assert "20 of 20 items have under 10 responses" in ogive("calibrate few.csv --out bank.csv")
    assert "warning" not in ogive("calibrate log.csv --out bank.csv")


@pytest.mark.parametrize("command", sorted(COMMANDS))
def test_an_option_given_twice_is_used_twice_or_refused(command):
    for name, option in options_of(command).items():
        once = name if option.is_flag else f"{name} 1"
        if not option.multiple:
            assert "is given 2 times" in ogive(f"{command} {once} {once}", code=2), name


def test_opposite_flags_are_refused_and_a_repeatable_option_is_not(log):
    assert "is given 2 times" in ogive("diagnose log.csv --lower-is-better --higher-is-better", code=2)
    assert "no `absent` column" in ogive("diagnose log.csv --out out --facet absent --facet scale", code=2)
