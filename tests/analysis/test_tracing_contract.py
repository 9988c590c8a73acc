"""What every trajectory model must do, on logs as users have them."""

from functools import cache

import numpy as np
import polars as pl
import pytest

from ogive.models.tracing import MODELS, model_named
from ogive.streams.tracing import prepare

ROWS, TRAINING = 240, 160
YEAR = 365 * 86_400

pytestmark = pytest.mark.parametrize("name", MODELS)


def awkward_table():
    """Partial credit, and none to three skills. The test part brings new subjects, items and skills."""
    random = np.random.default_rng(0)
    reach = np.where(np.arange(ROWS) < TRAINING, 4, 8)
    columns = {
        "subject": random.integers(reach),
        "item": random.integers(3 * reach),
        "skill": [list(map(str, random.integers(most, size=random.integers(4)))) for most in reach],
        "score": random.choice(5, ROWS, p=[0.15, 0.05, 0.05, 0.05, 0.7]),
        "split": np.where(reach == 4, "train", "test"),
    }
    return pl.DataFrame(columns).with_columns(max_score=4)


def clocked(table, clock):
    gaps = np.random.default_rng(1).choice([0, 0, 0, 1, 2, 5, 3600, YEAR], ROWS)
    return {
        "none": table,
        "equal": table.with_columns(time=1.7e9),
        "seconds-and-years": table.with_columns(time=gaps.cumsum()),
        "steps": table.with_columns(step=10 ** (np.arange(ROWS) // 20) - 1),
    }[clock]


@cache
def log_of(clock, changed_from=ROWS):
    changed = pl.when(pl.int_range(ROWS) >= changed_from).then(4 - pl.col("score")).otherwise("score")
    data = prepare(clocked(awkward_table(), clock).with_columns(score=changed))
    assert data.table["row"].to_list() == list(range(ROWS))
    return data.log


@cache
def fitted(name, clock):
    return model_named(name).fit(log_of(clock)[:TRAINING])


@pytest.mark.parametrize("clock", ["none", "equal", "seconds-and-years", "steps"])
def test_predictions_are_sound_and_never_look_ahead(name, clock):
    model = fitted(name, clock)
    expected, ability, sd = model.predict(log_of(clock))
    assert expected.shape == ability.shape == (ROWS,)
    assert ((expected > 0) & (expected < 1)).all()
    assert np.isfinite([*ability, *model.parameters.values()]).all()
    assert sd is None or ((sd > 0) & np.isfinite(sd)).all()
    assert 0.6 < expected[TRAINING:].mean() < 0.95  # the mean share is 0.78

    for row in (TRAINING, 200):
        other = model.predict(log_of(clock, changed_from=row))
        np.testing.assert_array_equal(other.expected[: row + 1], expected[: row + 1])
        np.testing.assert_array_equal(other.ability[: row + 1], ability[: row + 1])
        assert (other.expected[row + 1 :] != expected[row + 1 :]).any()
    assert model.predict(log_of(clock)[:200]).expected == pytest.approx(expected[:200], abs=1e-5)


def test_a_fit_repeats_exactly_whatever_the_test_responses_are(name):
    again = model_named(name).fit(log_of("none", changed_from=TRAINING)[:TRAINING])
    first, second = (model.predict(log_of("none")).expected for model in (fitted(name, "none"), again))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("scores", [[1, 1], [0] * 80], ids=["one-to-fit", "all-wrong"])
def test_the_least_of_logs_gives_finite_predictions(name, scores):
    data = prepare(pl.DataFrame({"subject": "ada", "score": scores}))
    expected = model_named(name).fit(data.log[: data.training]).predict(data.log).expected
    assert ((expected > 0) & (expected < 1)).all()
    assert abs(expected[-1] - scores[-1]) < 0.5
