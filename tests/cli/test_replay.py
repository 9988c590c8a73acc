"""`ogive replay` and `ogive demo`, from files to what they write."""

import json
import re
import subprocess
import sys

import msgspec
import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from ogive.cli.main import app
from ogive.streams import Engine
from ogive.streams.files import read_bank
from tests.engine.history.worlds import learners
from tests.sittings import bank_of, random_log

LOG = random_log(bank_of(30, skills=2), np.linspace(-2, 2, 24), 20)
OUTPUTS = {
    "predictions.csv",
    "trajectories.csv",
    "alerts.jsonl",
    "items.csv",
    "report.html",
    "rejected.jsonl",
}


@pytest.fixture
def replay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def replay(text, *options, out="out", code=0, name="log.csv"):
        (tmp_path / name).write_text(text)
        result = CliRunner().invoke(app, ["replay", name, "--out", out, *options], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return tmp_path / out, result.output

    return replay


def as_csv(log):
    return "subject,item,score,skill\n" + "".join(
        f"{r.subject},{r.item},{r.score},{r.skill[0]}\n" for r in log
    )


def table(folder, name):
    return pl.read_csv(folder / name, schema_overrides=dict.fromkeys(["subject", "item", "name"], pl.String))


def test_the_outputs_are_the_engines_and_the_same_each_time(replay):
    (folder, printed), (again, _) = replay(as_csv(LOG)), replay(as_csv(LOG), out="again")
    assert "Responses: 480. Subjects: 24." in printed
    assert {file.name for file in folder.iterdir()} == OUTPUTS
    assert all((folder / name).read_bytes() == (again / name).read_bytes() for name in OUTPUTS)

    engine, predictions = Engine(), table(folder, "predictions.csv")
    decisions = engine.step("default", LOG, np.full(len(LOG), np.nan)).decisions()
    assert predictions.columns[:6] == ["subject", "item", "score", "expected", "theta", "se"]
    assert predictions[:, :3].rows() == [(each.subject, each.item, each.score) for each in LOG]
    assert predictions["theta", "se"].to_numpy() == pytest.approx(
        np.array([(each.theta, each.se) for each in decisions]), abs=1e-6
    )
    trajectories = table(folder, "trajectories.csv")
    assert trajectories.columns[:6] == ["scale", "role", "name", "time", "mean", "sd"]
    assert trajectories["time"].is_sorted()
    assert trajectories.filter(name="s3")["time", "mean", "sd"].to_numpy() == pytest.approx(
        np.array([msgspec.structs.astuple(point) for point in engine.trajectory("s3").points]), abs=1e-4
    )


def test_a_prediction_does_not_see_its_own_score(replay):
    flipped = [*LOG[:-1], msgspec.structs.replace(LOG[-1], score=1 - LOG[-1].score)]
    one, other = (table(replay(as_csv(log))[0], "predictions.csv") for log in (LOG, flipped))
    assert one["expected"].to_list() == other["expected"].to_list()
    assert one["theta"][-1] != other["theta"][-1]


def test_the_bank_that_comes_out_loads_back_in_and_stays_fixed(replay):
    first, _ = replay(as_csv(LOG))
    second, _ = replay(as_csv(LOG), "--bank", "out/items.csv", out="second")
    learned, kept = read_bank(first / "items.csv"), read_bank(second / "items.csv")
    assert (kept.items, kept.skills) == (learned.items, learned.skills)
    assert np.array([kept.a, kept.b]) == pytest.approx(np.array([learned.a, learned.b]))
    (first.parent / "ogive.toml").write_text('[scales.default]\nbank = "out/items.csv"')
    for option in ("--bank", "out/items.csv"), ("--config", "ogive.toml"):
        assert "would be overwritten" in replay(as_csv(LOG[:3]), *option, code=2)[1]
    assert read_bank(first / "items.csv").items == learned.items


def test_bad_rows_errors_and_repeats_are_set_apart(replay):
    rows = ["007,q,1,a,", "007,q,7,b,", ",q,1,c,", "007,r,,d,timeout", "007,q,1,a,", "007,r,high,e,"]
    folder, printed = replay("\n".join(["subject,item,score,id,error", *rows]))
    rejected = [json.loads(line) for line in (folder / "rejected.jsonl").read_text().splitlines()]
    assert [(each["source"], each["field"]) for each in rejected] == [
        ("log.csv:3", "score"),
        ("log.csv:4", "subject"),
        ("log.csv:7", "score"),
    ]
    assert "Rows that could not be used: 3" in printed
    assert table(folder, "predictions.csv")["subject", "expected"].rows() == [
        ("007", 0.5),
        ("007", None),
        ("007", None),
    ]


def test_a_file_of_errors_alone_has_no_trajectory(replay):
    folder, _ = replay("subject,item,error\na,q,timeout\n")
    assert table(folder, "trajectories.csv").is_empty()


@pytest.mark.parametrize(
    ("text", "message"), [("subject,score\na,5\n", "log.csv:2: `score` 5"), ("subject,item\na,q\n", "score")]
)
def test_a_file_that_cannot_be_used_leaves_an_earlier_run_whole(replay, text, message):
    folder, _ = replay("subject,score\na,1\n")
    before = {file: file.read_bytes() for file in folder.iterdir()}
    assert message in replay(text, code=2)[1]
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


def test_each_scale_has_its_own_bank_settings_and_units(replay, tmp_path):
    (tmp_path / "ogive.toml").write_text('[scales."../loss"]\nlower_is_better = true')
    rows = [f"a,q{n},5,1,5,{scale}" for n in range(6) for scale in ("quality", "../loss")]
    folder, _ = replay(
        "\n".join(["subject,item,score,min_score,max_score,scale", *rows]), "--config", "ogive.toml"
    )
    quality, loss = table(folder, "predictions.csv").partition_by("scale")
    assert quality["expected"][0] == 3
    assert quality["expected"].to_list() == pytest.approx(loss["expected"].to_list(), abs=1e-5)
    assert quality["theta"].to_list() == pytest.approx((-loss["theta"]).to_list(), abs=1e-4)
    assert {file.name for file in folder.glob("items*")} == {"items.csv", "items-2-_loss.csv"}


def test_the_demo_finds_what_it_simulated(tmp_path):
    result = CliRunner().invoke(app, ["demo", "--out", str(tmp_path)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert float(re.search(r"Typical error: ([\d.]+)", result.output)[1]) < 0.3
    assert int(re.search(r"holds the truth for (\d+)%", result.output)[1]) >= 90
    assert {file.name for file in tmp_path.iterdir()} >= OUTPUTS
    alerts = map(json.loads, (tmp_path / "alerts.jsonl").read_text().splitlines())
    found = {(each["name"], each["kind"]) for each in alerts if each["scale"] == "models"}
    assert found == {("model-a", "regression"), ("judge-y", "drift")}


def test_many_scales_keep_their_rows_and_their_own_measures(replay):
    rows = [(f"s{n % 7}", f"q{n % 11}", n % 3 % 2, f"c{n % 61}") for n in range(5000)]

    def predictions(own):
        text = "subject,item,score,scale\n" + "".join(",".join(map(str, row)) + "\n" for row in own)
        return table(replay(text)[0], "predictions.csv")

    together, alone = predictions(rows), predictions(rows[60::61])
    assert together["subject", "item", "score", "scale"].rows() == rows
    assert together.filter(scale="c60")["expected"].to_list() == pytest.approx(alone["expected"], abs=0.01)


def test_the_report_says_how_each_judge_uses_the_scale(replay):
    rows = [
        f"m{n % 9},q{n},{0.5 + (n % 9 - 4) * reach},{judge}"
        for n in range(300)
        for judge, reach in (("<b>bold", 0.1), ("timid", 0.02))
    ]
    page = (replay("\n".join(["subject,item,score,judge", *rows]))[0] / "report.html").read_text()
    habits = page.partition("How the judges grade")[2].partition("</table>")[0]
    bold, timid = map(float, re.findall(r">([\d.]+) \(", habits))
    assert bold > 1 > timid
    assert "&lt;b&gt;bold" in habits


def test_the_start_does_not_wait_for_libraries_that_a_replay_does_not_need():
    modules = "ogive.cli.main, ogive.reports.pages.overview, ogive.engine.replay, ogive.engine.warm_up"
    command = [sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"]
    slow = {"aiohttp", "matplotlib", "scipy.linalg", "scipy.sparse", "scipy.special", "torch"}
    assert slow & set(subprocess.check_output(command, text=True).split()) == set()


def test_rows_that_share_their_times_give_the_same_abilities_in_any_order(tmp_path):
    rows = pl.DataFrame(learners(subjects=30)).with_columns(pl.col("time") // 40 * 40)
    found = []
    for seed in (1, 2):
        rows.sample(fraction=1, shuffle=True, seed=seed).write_csv(tmp_path / "log.csv")
        result = CliRunner().invoke(
            app, ["replay", str(tmp_path / "log.csv"), "--out", str(tmp_path / "out")]
        )
        assert result.exit_code == 0, result.output
        found.append(pl.read_csv(tmp_path / "out" / "predictions.csv").sort(pl.all()))
    assert found[0].equals(found[1])
