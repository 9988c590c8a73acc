"""`ogive trace`, from files to its tables and page."""

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from benchmarks import tracing_worlds as worlds
from ogive.cli.main import app
from ogive.models.tracing import DEFAULT_MODELS

HOSTILE = "=<script>alert(1)</script>"


def run(*arguments):
    return CliRunner().invoke(app, ["trace", *map(str, arguments)])


@pytest.fixture
def log(tmp_path):
    table = worlds.bkt(np.random.default_rng(0), (20, 40))
    table.with_columns(subject=HOSTILE + pl.col("subject")).write_csv(file := tmp_path / "log.csv")
    return file


def test_every_model_is_ranked_and_reported(log, tmp_path):
    (subjects := tmp_path / "subjects.csv").write_text(f"subject,<b>age\n{HOSTILE}1,8\n{HOSTILE}2,11\n")
    result = run(log, "--out", out := tmp_path / "out", "--subject-table", subjects)
    assert result.exit_code == 0, result.output
    ranking, predictions = (
        pl.read_csv(out / name, infer_schema_length=None) for name in ("ranking.csv", "predictions.csv")
    )
    assert sorted(ranking["model"]) == sorted(DEFAULT_MODELS)
    assert ranking["log_loss"][1:].is_sorted()
    assert f"{ranking['model'][0]} predicts" in result.output
    assert "tested on 160 responses of 20 subjects, split in time" in result.output

    assert predictions["subject"][0] == f"'{HOSTILE}0"
    tested = predictions.filter(split="test")
    for model, loss in ranking["model", "log_loss"].iter_rows():
        chances = np.where(tested["score"], tested[model], 1 - tested[model])
        assert -np.log(chances).mean() == pytest.approx(loss, abs=1e-4)
    assert "growth: <b>age" in pl.read_csv(out / "parameters.csv")["parameter"]

    page = (out / "report.html").read_text("utf-8")
    assert page.count("<svg") == 4 * len(DEFAULT_MODELS)  # calibration, and three subjects
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert "<b>age" not in page


def test_a_log_with_no_wrong_answer_has_no_auc(tmp_path):
    (file := tmp_path / "log.csv").write_text("user_id,correct\n" + "ada,1\n" * 10)
    result = run(file, "--models", "Elo, bkt-forget", "--out", tmp_path)
    assert result.exit_code == 0, result.output
    assert pl.read_csv(tmp_path / "ranking.csv")["auc"].to_list() == [None, None]


def test_bad_input_ends_with_one_line_and_nothing_is_overwritten(log, tmp_path):
    source = log.rename(tmp_path / "predictions.csv")
    for arguments, message in (
        (["--models", "dkt"], "there is no model 'dkt'"),
        (["--out", tmp_path], "already an input"),
        (["--out", source], "--out names a folder"),
        (["--subject-table", source], "twice"),
    ):
        result = run(source, *arguments)
        assert (result.exit_code, message in result.output) == (2, True), result.output


def test_a_files_split_column_is_obeyed(tmp_path):
    (file := tmp_path / "log.csv").write_text("subject,score,Split\nada,1,test\nbo,0,train\nbo,1,train\n")
    assert run(file, "--models", "elo", "--out", tmp_path).exit_code == 0
    assert pl.read_csv(tmp_path / "predictions.csv")["split"].to_list() == ["test", "train", "train"]
