"""Which responses the models are fitted on, and which they are tested on."""

import numpy as np
import polars as pl

from ogive.analysis.whole_tables import some_of

FEWEST_SUBJECTS = 50  # below this, too few would be left to test on
TEST_SHARE = 0.2

# Every model does its own validation, so responses kept for that are more to fit on.
_TRAINING = ("train", "training", "val", "valid", "validation", "dev")
_TEST = ("test", "testing", "holdout")


def held_out(table: pl.DataFrame, seed: int, notes: list[str]) -> tuple[pl.Series, str]:
    """Whether each row is tested, and how that was chosen. Rows must be in the order of `position`."""
    if "split" in table:
        is_test = _as_marked(table)
        if is_test.any() and not is_test.all():
            return is_test, "by the `split` column"
        notes.append("`split` does not divide the responses into train and test, so it is not used")
    subjects = table["subject"].unique().sort()
    if len(subjects) >= FEWEST_SUBJECTS:
        drawn = np.random.default_rng(seed).permutation(len(subjects))[: round(TEST_SHARE * len(subjects))]
        return table["subject"].is_in(subjects[drawn].to_list()), "by subject, at random"
    is_test = _latest(table)
    if not is_test.any():
        raise ValueError(
            f"no subject has two responses, and {len(subjects)} subjects are too few to hold some out"
        )
    return is_test, "in time, within each subject"


def _as_marked(table: pl.DataFrame) -> pl.Series:
    marks = table["split"].cast(pl.String).str.strip_chars().str.to_lowercase().fill_null("")
    if marks.n_unique() > 1 and (unknown := sorted(set(marks.unique()) - {*_TRAINING, *_TEST})):
        raise ValueError(f"`split` must be train or test in every row, and some have {some_of(unknown)}")
    is_test = marks.is_in(_TEST)
    marked = table.select("subject", "position", is_test=is_test)
    first_test = pl.col("position").filter("is_test").min().over("subject")
    for subject in marked.filter(~pl.col("is_test"), pl.col("position") > first_test)["subject"]:
        raise ValueError(
            f"the subject {subject!r} has a training response after a test response, so a model would see its"
            " future; split by subject or in time, or remove the `split` column"
        )
    return is_test


def _latest(table: pl.DataFrame) -> pl.Series:
    """The end of each history. A moment, such as a checkpoint, is not divided unless it is the only one."""
    moments = pl.col("position").rank("dense")
    rank = pl.when(moments.max() > 1).then(moments).otherwise(pl.int_range(1, pl.len() + 1))
    is_test = rank > ((1 - TEST_SHARE) * rank.max()).floor().clip(1)
    return table.select(is_test.over("subject")).to_series()
