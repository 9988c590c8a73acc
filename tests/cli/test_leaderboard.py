"""`ogive leaderboard` and its Python function, on tables as users have them."""

import io
import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

from benchmarks.evals import prompted_games
from benchmarks.pairs import meetings, outcomes
from ogive.analysis.leaderboard import MAX_SUBJECTS
from ogive.cli.main import app
from ogive.streams.leaderboard import leaderboard

NAMES, TRUTH = np.array(list("abcde")), np.linspace(1, -1, 5)


def arena(rows=3000, position=0.0, length=0.0, fall=0.0):
    """The worse a subject is, the longer it writes. Halfway, `a` loses `fall` logits."""
    random = np.random.default_rng(0)
    first, second = meetings(random, 5, rows)
    own, other = (100 * 2 ** random.normal(side / 3, 0.5) for side in (first, second))
    lead = TRUTH[first] - TRUTH[second] + position + length * np.log2(own / other)
    lead -= fall * (np.arange(rows) > rows / 2) * ((first == 0) * 1 - (second == 0))
    columns = {"subject": NAMES[first], "opponent": NAMES[second], "score": outcomes(random, lead)}
    table = pl.DataFrame(
        {**columns, "item": np.arange(rows).astype(str), "time": 1.7e9 + 600 * np.arange(rows)}
    )
    return table.with_columns(length=own.round(), opponent_length=other.round()) if length else table


def swapped(table, where):
    turned = {"subject": pl.col("opponent"), "opponent": pl.col("subject"), "score": 1 - pl.col("score")}
    return table.with_columns(
        pl.when(where).then(value).otherwise(name).alias(name) for name, value in turned.items()
    )


def abilities(board):
    return board.standings.sort("subject")["ability"].to_numpy()


@pytest.fixture
def run(tmp_path):
    def invoke(table, *options, name="pairs.csv"):
        (tmp_path / name).write_text(table if isinstance(table, str) else table.write_csv())
        return CliRunner().invoke(app, ["leaderboard", str(tmp_path / name), *map(str, options)])

    return invoke


@pytest.mark.parametrize("options", [[], ["--over-time"]])
def test_a_chain_is_ranked_and_strangers_are_not(run, options):
    text = "subject,opponent,score\nb,c,1\na,b,1\na,c,1\n007,x,0.5\n"
    rows = json.loads(run(text, "--format", "json", *options).stdout)["standings"]
    ranks = [(row["group"], row["rank"], row["subject"]) for row in rows]
    assert ranks == [(1, 1, "a"), (1, 2, "b"), (1, 3, "c"), (2, 1, "007"), (2, 1, "x")]
    assert [row["worst_rank"] for row in rows] == [3, 3, 3, 2, 2]
    assert all(-9 < row["low"] < row["high"] < 9 for row in rows)
    assert "group 2, not comparable" in run(text, *options).stdout


def test_abilities_are_net_of_position_and_length():
    table = arena(position=0.6, length=0.8).with_columns(judge=pl.lit("j"))
    board = leaderboard(table)
    assert dict(board.biases.select("kind", "value").rows()) == pytest.approx(
        {"position": 0.6, "length": 0.8}, abs=0.12
    )
    assert abilities(board) == pytest.approx(TRUTH, abs=0.15)
    assert abilities(leaderboard(table, biases=False))[0] < 0.6


def test_listing_the_winner_first_is_no_bias():
    board = leaderboard(swapped(arena(), pl.col("score") == 0).with_columns(judge=pl.lit("j")))
    assert board.biases.is_empty()
    assert "winner is always on the same side" in board.notes[0]
    assert abilities(board) == pytest.approx(abilities(leaderboard(arena())))


def test_a_fixed_baseline_is_no_bias():
    table = swapped(arena(), pl.col("subject") == "e").filter(opponent="e")
    board = leaderboard(table.with_columns(judge=pl.lit("j")))
    assert board.biases.is_empty()
    assert "fixed baseline" in board.notes[0]
    assert abilities(board) == pytest.approx(abilities(leaderboard(table)))


def test_a_judge_who_always_picks_one_side_is_named():
    lazy = pl.int_range(pl.len()) < 200
    table = arena().with_columns(judge=lazy.cast(pl.String), score=pl.when(lazy).then(1).otherwise("score"))
    board = leaderboard(table)
    assert board.notes[0].startswith("'true' always chose one side")
    assert abilities(board) == pytest.approx(TRUTH, abs=0.15)


@pytest.mark.parametrize("key", ["item", "output"])
@pytest.mark.parametrize("over_time", [False, True])
def test_more_judges_of_one_output_add_no_certainty(key, over_time):
    once = arena(600).rename({"item": key})
    panel = pl.concat(swapped(once, judge == "k").with_columns(judge=pl.lit(judge)) for judge in "jkl")
    boards = (leaderboard(table, biases=False, over_time=over_time).standings for table in (once, panel))
    assert_frame_equal(*boards, abs_tol=2e-3)


def test_intervals_hold_where_prompts_repeat():
    random = np.random.default_rng(1)
    covered = {"item": [], "cluster": [], "ignored": []}
    for _ in range(40):
        table, truth = prompted_games(random, prompts=15, games=1500, spread=1)
        for name, own in covered.items():
            board = leaderboard(table.rename({"item": name}), biases=False).standings.sort("subject")
            own += list(np.abs(board["ability"].to_numpy() - truth) < 1.96 * board["se"].to_numpy())
    assert covered["item"] == covered["cluster"]
    assert np.mean(covered["ignored"]) < 0.7
    assert 0.91 < np.mean(covered["item"]) < 0.99


def test_versions_and_one_off_prompts_are_not_linked():
    once = arena(300).with_columns(judge=pl.lit("j"))
    versions = pl.concat(once.with_columns(version=pl.lit(version)) for version in "12")
    for table in (versions, pl.concat([once, once]).drop("item")):
        assert leaderboard(table).standings["games"].sum() == 2 * 600


def test_a_count_is_so_many_games():
    pair = {"subject": "a", "opponent": "b"}
    counted = pl.DataFrame({**pair, "score": 30, "max_score": 40, "score_type": "count"})
    listed = pl.DataFrame({**pair, "score": [1] * 30 + [0] * 10})
    assert_frame_equal(leaderboard(counted).standings, leaderboard(listed).standings)


def test_unusable_rows_are_counted(run):
    text = "subject,opponent,score,id,error\na,b,1,1,\na,b,1,1,\na,a,1,,\na,,1,,\na,b,,,timeout\n"
    result = json.loads(run(text, "--format", "json").stdout)
    assert (result["comparisons"], len(result["notes"])) == (1, 4)


def test_a_baseline_against_itself_is_left_out():
    board = leaderboard(pl.DataFrame({"subject": ["a", "b"], "opponent": "b", "score": [1.0, 0.5]}))
    assert (board.comparisons, board.notes) == (
        1,
        ["rows left out for a subject that is its own opponent: 1"],
    )


def test_over_time_ranks_by_the_latest_in_any_row_order(run, tmp_path):
    table = arena(fall=1.2)
    result = run(
        table.sample(fraction=1, shuffle=True, seed=0),
        "--over-time",
        "--format",
        "csv",
        "--out",
        tmp_path / "o",
    )
    standings = pl.read_csv(io.StringIO(result.stdout))
    assert standings["subject"][0] == "b"
    assert standings["ability"].to_list() == pytest.approx(
        leaderboard(table, over_time=True).standings["ability"].to_list(), abs=1e-3
    )
    path = pl.read_csv(tmp_path / "o/trajectories.csv").filter(name="a")
    assert path.columns[:6] == ["scale", "role", "name", "time", "mean", "sd"]
    assert path["time"].is_sorted()
    assert path["mean"][0] - path["mean"][-1] == pytest.approx(1.2 * 4 / 5, abs=0.35)
    assert (tmp_path / "o/report.html").read_text().count("<svg") == 5


def test_names_stay_text(run, tmp_path):
    result = run("subject,opponent,score\n=1+1,<i>[red]x,1\n", "--out", tmp_path / "o")
    assert "<i>[red]x" in result.stdout
    assert "'=1+1" in (tmp_path / "o/leaderboard.csv").read_text()
    assert "&lt;i&gt;[red]x" in (tmp_path / "o/report.html").read_text()


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("subject,score\na,1\n", [], "no row has `opponent`"),
        ("subject,opponent,score\na,b,1\na,b,2\n", [], "2 is outside 0 to 1"),
        ("subject,opponent,score\na,b,1\n", ["--no-prior"], "'a' never dropped a point"),
        (
            "subject,opponent,score,scale\na,b,1,x\na,b,1,y\n",
            [],
            "2 scales ('x', 'y'): choose one with --scale",
        ),
        ("subject,opponent,score,time\na,b,1,5\na,b,1,\n", ["--over-time"], "1 of 2 rows have no `time`"),
        (
            "subject,opponent,score\n" + "".join(f"{n},b,1\n" for n in range(MAX_SUBJECTS)),
            [],
            "5,001 subjects",
        ),
    ],
    ids=range(6),
)
def test_bad_input_is_explained(run, text, options, message):
    result = run(text, *options)
    assert result.exit_code == 2
    assert message in result.stderr


def test_an_input_is_never_overwritten(run, tmp_path):
    text = "subject,opponent,score\na,b,1\n"
    assert run(text, "--out", tmp_path, name="leaderboard.csv").exit_code == 2
    assert (tmp_path / "leaderboard.csv").read_text() == text


def test_steps_come_before_times_as_the_axis():
    table = pl.DataFrame({"subject": "a", "opponent": "b", "score": [0, 1], "time": [9, 8], "step": [10, 20]})
    trajectories = leaderboard(table, over_time=True).trajectories
    assert (set(trajectories["axis"]), trajectories["time"].max()) == ({"step"}, 20)
