"""Whole new subjects, generated from a scale that is fitted to a log, and checked against real ones."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import polars as pl

from ogive.analysis.whole_tables import (
    POINTS,
    SHARE,
    Source,
    numbered,
    on_one_scale,
    skills_of_items,
    table_of,
    usable,
)
from ogive.formats.text.source import StrPath
from ogive.formats.text.writing import write_csv
from ogive.models.compiled import Array
from ogive.models.synthetic import (
    Gaps,
    SampleStatistics,
    SequenceLog,
    fit_population,
    gaps_between,
    sample_statistics,
)

from .study import MAX_SUBJECTS

Kind = Literal["static", "changing"]

MAX_GENERATED = 20_000_000  # responses
MAX_FITTED = 300_000  # responses
_FEWEST_SUBJECTS = 10
_FEW_COMPARED = 30
# What says which question was asked, and how. Nothing else of a real row reaches a generated one.
_CARRIED = (
    "min_score",
    "max_score",
    "score_type",
    "scale",
    "skill",
    "time",
    "version",
    "step",
    "feedback",
    "opponent",
)
_DEFAULTS = {"min_score": 0, "max_score": 1, "scale": "default"}


@dataclass(frozen=True, eq=False)
class Synthetic:
    """What `generate` made, and how like the real subjects it is.

    Attributes:
        responses: Those of the new subjects.
        generated: Statistics of as many new subjects as were fitted.
        fitted: The same statistics of the fitted subjects.
        held_out: And of the real subjects that the fit did not see.
        gaps: The distances between generated and held-out subjects.
        real_gaps: Those between fitted and held-out subjects, which show what chance alone gives.
        notes: What was left out, and where the sample is thin.

    >>> import polars as pl
    >>> from ogive.streams.simulate import generate
    >>> log = pl.DataFrame({"subject": [*"abcdefghij"] * 2, "item": [*"xy"] * 10, "score": [0, 1, 1, 1] * 5})
    >>> made = generate(log, "static", subjects=5)
    >>> made.table().columns
    ['statistic', 'generated', 'real']
    >>> made.write("synthetic.csv")
    """

    responses: pl.DataFrame
    generated: SampleStatistics
    fitted: SampleStatistics
    held_out: SampleStatistics
    gaps: Gaps
    real_gaps: Gaps
    notes: list[str]

    def table(self) -> pl.DataFrame:
        """Sets the two kinds of gap side by side.

        Returns:
            A row for each `statistic`, with its gap for `generated` and for `real` subjects.
        """
        return pl.DataFrame({"statistic": Gaps._fields, "generated": self.gaps, "real": self.real_gaps})

    def write(self, path: StrPath) -> None:
        """Writes the responses as CSV.

        Args:
            path: The file, which is replaced if it exists.

        Raises:
            OSError: It cannot be written.
        """
        write_csv(self.responses, path)


def generate(
    source: Source,
    kind: Kind = "changing",
    *,
    subjects: int = 1000,
    scale: str | None = None,
    seed: int = 0,
) -> Synthetic:
    """Fits half of a log's subjects, generates new ones, and compares them with the other half.

    A new subject is asked what a fitted one was asked, at the same times, and gives answers of its own.

    Args:
        source: Response files, or a table.
        kind: Whether abilities are "static" or "changing".
        subjects: How many to generate.
        scale: Which scale to use, if the responses have several.
        seed: For the split, the fit and the new answers.

    Returns:
        The new responses, and how far their statistics lie from real ones.

    Raises:
        ValueError: An option or the input is invalid, the log has under 10 subjects, or the result would have
            over 20 million responses.

    >>> import numpy as np
    >>> import polars as pl
    >>> from ogive.streams.simulate import generate
    >>> random = np.random.default_rng(0)
    >>> right = random.logistic(size=(200, 10)) < random.normal(size=(200, 1))
    >>> subject, item = np.divmod(np.arange(2000), 10)
    >>> log = pl.DataFrame({"subject": subject, "item": item, "score": right.ravel()})
    >>> made = generate(log, "static", subjects=3)
    >>> made.responses.shape, made.responses.columns, made.gaps.item_means < 0.15
    ((30, 3), ['subject', 'item', 'score'], True)
    """
    if kind not in get_args(Kind):
        raise ValueError(f"`kind` is {kind!r}, and not static or changing")
    if not 1 <= subjects <= MAX_SUBJECTS or seed < 0:
        raise ValueError(f"`subjects` must be from 1 to {MAX_SUBJECTS:,}, and `seed` at least 0")
    notes: list[str] = []
    table = usable(on_one_scale(table_of(source), scale), notes)
    # A static subject is one version of a model, and a changing one is all its versions in turn.
    releases = table.select(name for name in ("version", "step") if name in table and kind == "changing")
    table, sittings, names = numbered(table.drop(releases.columns))
    table = (
        table.with_columns(releases) if kind == "changing" else table.drop("version", "step", strict=False)
    )
    if len(sittings) < _FEWEST_SUBJECTS:
        raise ValueError(
            f"generating needs a log of {_FEWEST_SUBJECTS} subjects, and this has {len(sittings)}"
        )
    if "judge" in table and table["judge"].n_unique() > 1:
        notes.append("the judges are pooled, and the generated responses name none")
    table = table.sort(
        [name for name in ("subject", "step", "time") if name in table], maintain_order=True, nulls_last=True
    )
    whole = _log_of(table, names)
    random = np.random.default_rng([seed, 3])

    halves = np.array_split(random.permutation(len(sittings)), 2)
    count = max(int((whole.lengths[halves[0]].cumsum() <= MAX_FITTED).sum()), _FEWEST_SUBJECTS // 2)
    if count < len(halves[0]):
        notes.append(f"the log is long, so two samples of {count:,} subjects stand for it")
    (fitted, origins), (held_out, _) = (whole.of_subjects(half[:count]) for half in halves)
    if held_out.subjects < _FEW_COMPARED:
        notes.append(f"with under {_FEW_COMPARED} subjects in a sample, the fit and the gaps are rough")
    donors = np.resize(np.arange(fitted.subjects), subjects)
    if (rows := fitted.lengths[donors].sum()) > MAX_GENERATED:
        raise ValueError(
            f"{subjects:,} subjects would give {rows:,} responses; the limit is {MAX_GENERATED:,}"
        )

    population = fit_population(fitted, random, changing=kind == "changing")
    twins = population.answer(np.arange(fitted.subjects), random)
    generated, real, unseen = sample_statistics([twins, fitted, held_out], fitted)
    new = population.answer(donors, random)
    asked = origins[fitted.of_subjects(donors)[1]]
    return Synthetic(
        _responses(table, asked, new, names),
        generated,
        real,
        unseen,
        gaps_between(generated, unseen, random),
        gaps_between(real, unseen, random),
        notes,
    )


def _log_of(table: pl.DataFrame, names: list[str]) -> SequenceLog:
    numbers: dict[tuple[str, ...], int] = {}
    skills = np.array(
        [numbers.setdefault(tuple(sorted(own)), len(numbers)) for own in skills_of_items(table, names, [])]
    )
    subject, item, share = (column.to_numpy() for column in table.select("subject", "item", SHARE))
    return SequenceLog(subject.astype(np.int64), item.astype(np.int64), share, skills)


def _responses(table: pl.DataFrame, asked: Array, new: SequenceLog, names: list[str]) -> pl.DataFrame:
    carried = [
        name
        for name in _CARRIED
        if name in table and not (name in _DEFAULTS and (table[name] == _DEFAULTS[name]).all())
    ]
    scores = (pl.col("min_score") + pl.Series(new.share) * POINTS).round(9)
    rows = table.select(name for name in _CARRIED if name in table)[asked].select(
        pl.format("synthetic-{}", pl.Series(new.subject + 1)).alias("subject"),
        pl.Series("item", names).gather(new.item),
        scores.alias("score"),
        *carried,
    )
    is_whole = (rows["score"] % 1 == 0).all()
    return rows.cast({"score": pl.Int64}) if is_whole else rows
