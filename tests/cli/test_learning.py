import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from benchmarks.learning_worlds import RULES, World, simulate
from ogive.cli.main import app
from ogive.streams.learning import learning

RIGID = {"subjects": 150, "probes": 0, "length": (20, 20)}


def test_gain_drift_and_the_rule_are_recovered():
    table, bank, _ = simulate(World(**RULES["momentum"]), 0)
    result = learning(table, bank)
    assert result.rule == "momentum"
    assert result.effects["gain"].value == pytest.approx(0.02, abs=0.005)
    assert result.effects["drift"].value == pytest.approx(-0.03, abs=0.01)


def test_equal_sessions_without_probes_cannot_separate_gain_from_drift():
    result = learning(simulate(World(**RIGID, gap=(7, 7)), 0)[0])
    assert "drift" in result.effects["gain"].rivals
    assert result.effects["within_session"].is_measured
    assert "cannot separate" in result.findings[0]


def test_a_fixed_curriculum_needs_a_bank():
    table, bank, _ = simulate(World(**RIGID, curriculum=-3, items=100), 0)
    assert "difficulty" in learning(table).effects["gain"].rivals
    assert learning(table, bank).effects["gain"].value == pytest.approx(0.02, abs=0.025)


def test_the_commands_read_a_log_and_write_mastery(tmp_path):
    world = World(subjects=100, skill_gains=(0, 0.3, 0.6), gains={"<hint>": 0.0, "true": 0.02})
    table, _, truth = simulate(world, 0)
    table.write_csv(log := tmp_path / "log.csv")
    assert CliRunner().invoke(app, ["learning", str(log), "--out", str(tmp_path)]).exit_code == 0
    mastery = pl.read_csv(tmp_path / "mastery.csv").sort("subject", "skill")
    assert np.corrcoef(mastery["ability"], truth.ravel())[0, 1] > 0.8
    assert "&lt;hint&gt;" in (tmp_path / "report.html").read_text("utf-8")
    plan = ["schedule", "--budget", "90", "--horizon", "60"]
    assert "recommended" in CliRunner().invoke(app, [*plan, str(log)]).output
    assert CliRunner().invoke(app, plan).exit_code == 2


def test_one_response_gives_no_false_finding():
    result = learning(pl.DataFrame({"subject": ["a"], "item": ["q"], "score": [1]}))
    assert not result.effects["gain"].is_measured
