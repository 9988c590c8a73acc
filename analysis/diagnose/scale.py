"""The diagnosis of one scale."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from ogive.analysis.whole_tables import POINTS, SHARE, numbered
from ogive.models.calibration import Responses
from ogive.models.compiled import Array
from ogive.models.diagnostics import classical, dependence, dimensions, faults, fit
from ogive.models.diagnostics.curves import FittedCurves, cluster_weights, precision_weights
from ogive.models.diagnostics.dimensions import Dimensions
from ogive.models.diagnostics.discoveries import q_values
from ogive.models.diagnostics.generalizability import GeneralizabilityStudy, generalizability
from ogive.models.diagnostics.precision import Precision, precision_of
from ogive.models.diagnostics.scores import Scores, ratio

from .facets import facets_of
from .groups import TooLittleDataError, compare_groups, groups_of

FEWEST_SUBJECTS = faults.FEWEST_ANSWERS
FEWEST_ITEMS = 3
_MISFIT_FROM = 1.2  # a subject's infit
_MISFIT_RATE = 0.05  # the false discovery rate
_COPIES_FROM = 0.6  # in Q3; each such pair would pass for a dimension
_MODEL_PARTS = ("faults", "pairs", "dimensions", "precision", "dif", "subject_fit")


@dataclass(eq=False)
class ScaleDiagnosis:
    """The findings on one scale. A part that the data are too few for is None, and `skipped` says why.

    Attributes:
        scores: One score for each subject and item that met, with both numbered.
        names: The items' names, by number.
        items: A row of statistics for each item, the most suspect first.
        subjects: A row for each subject, by rank.
        notes: What was left out, or could be read in several ways.
        skipped: For each part that is missing, what it would take.
        curves: The 2PL fit. It leaves out the flagged items, as do `alpha` and all that follows.
        sound_slope: For each item by number, the usual slope of a sound item that is as easy.
        alpha: Cronbach's alpha; NaN unless every subject answered every item.
        pairs: Pairs of items that agree more than ability explains.
        dimensions: How many abilities the test measures, by parallel analysis.
        precision: The reliability, and the test information along the scale.
        dif: Every test for differential item functioning. `biased` marks the findings.
        study: The generalizability study, with the variance components.

    >>> import polars as pl
    >>> from ogive.streams.diagnose import diagnose
    >>> table = pl.DataFrame({"subject": [*"aabbcc"], "item": ["q1", "q2"] * 3, "score": [1, 0, 1, 1, 0, 0]})
    >>> scale = diagnose(table).scales["default"]
    >>> round(scale.alpha, 2), scale.skipped["faults"]
    (0.67, 'it takes 3 items on which 5 or more subjects do not all agree')
    """

    scores: Scores
    names: pl.Series
    items: pl.DataFrame
    subjects: pl.DataFrame
    notes: list[str]
    skipped: dict[str, str] = field(default_factory=dict)
    curves: FittedCurves | None = None
    sound_slope: Array | None = None
    alpha: float = np.nan
    pairs: pl.DataFrame | None = None
    dimensions: Dimensions | None = None
    precision: Precision | None = None
    dif: pl.DataFrame | None = None
    study: GeneralizabilityStudy | None = None

    @property
    def flagged(self) -> pl.DataFrame:
        """The rows of `items` that are probably faulty."""
        return self.items.filter(pl.col("flags").is_not_null())


@contextmanager
def _skipped_on_too_little_data(found: ScaleDiagnosis, part: str) -> Iterator[None]:
    try:
        yield
    except TooLittleDataError as error:
        found.skipped[part] = str(error)


def diagnose_scale(
    table: pl.DataFrame, facets: Sequence[str], false_discovery_rate: float, notes: list[str]
) -> ScaleDiagnosis:
    """`table` has the usable responses of one scale."""
    table, sittings, names = numbered(table)
    share = table.select(SHARE).to_series().to_numpy()
    scores = Scores.of(Responses.of(table["subject"].to_numpy(), table["item"].to_numpy(), share))
    if repeated := len(share) - len(scores.score):
        notes.append(f"rows that repeat a subject and item: {repeated:,}; items are judged by the means")
    item_total = classical.item_total(scores)
    tetrachoric, scalability = classical.agreement(scores)
    items = pl.DataFrame({"item": names, "flags": pl.Series([None] * len(names), dtype=pl.String)})
    items = items.with_columns(
        fault_probability=np.nan,
        subjects=scores.counts,
        mean=scores.means,
        item_total=item_total,
        tetrachoric=tetrachoric,
        scalability=scalability,
        log_odds=np.nan,
    )
    found = ScaleDiagnosis(
        scores._replace(weight=precision_weights(scores, item_total)), items["item"], items, sittings, notes
    )
    judged = scores.varied & (scores.counts >= FEWEST_SUBJECTS)
    if judged.sum() < FEWEST_ITEMS:
        reason = f"it takes {FEWEST_ITEMS} items on which {FEWEST_SUBJECTS} or more subjects do not all agree"
        found.skipped |= dict.fromkeys(_MODEL_PARTS, reason)
    else:
        _find_faults(found, false_discovery_rate)
    kept = found.items["flags"].is_null().to_numpy()
    _rank_subjects(found, table, kept)
    if found.curves is not None:
        _check_the_rest(found, found.scores.only(kept), found.curves, table)
    found.alpha = classical.alpha(scores.only(kept))
    with _skipped_on_too_little_data(found, "study"):
        rows = kept[table["item"].to_numpy()] | ("precision" in found.skipped)  # all, if few are sound
        found.study = _study(table.filter(rows), share[rows], facets, notes)
    order = found.items.fill_nan(None).sort(
        "log_odds", "item_total", descending=[True, False], nulls_last=True, maintain_order=True
    )
    found.items = order.drop("log_odds")
    found.subjects = found.subjects.fill_nan(None).sort("rank", nulls_last=True, maintain_order=True)
    return found


def _find_faults(found: ScaleDiagnosis, false_discovery_rate: float) -> None:
    scores = independent = found.scores
    curves = FittedCurves.fit(scores)
    family = found.subjects["subject"].rank("dense").to_numpy().astype(np.int64) - 1
    if family.max() + 1 < scores.subjects:
        independent = scores._replace(weight=scores.weight * cluster_weights(scores, curves, family))
        found.notes.append(
            "each version or step counts as a subject; those of one model err alike, so one is worth"
            f" {independent.weight.sum() / scores.weight.sum():.2f} of a subject as evidence on an item"
        )
    posterior = faults.fault_posterior(independent, curves.theta_from_the_rest(scores))
    flagged = posterior.flagged(false_discovery_rate)
    infit, outfit = fit.item_fit(scores, curves)
    fitted = np.where(np.isnan(posterior.log_odds), np.nan, 1)
    cause = pl.Series(np.where(posterior.reversed_key, "reversed_key", "no_signal"))
    found.items = found.items.with_columns(
        flags=pl.when(pl.Series(flagged)).then(cause),
        fault_probability=posterior.probability,
        log_odds=posterior.log_odds,
        infit=infit * fitted,
        outfit=outfit * fitted,
        a=curves.slope * fitted,
        b=np.where(flagged, np.nan, -ratio(curves.intercept * np.sign(curves.slope), np.abs(curves.slope)))
        * fitted,
    )
    found.subjects = found.subjects.with_columns(theta_with_flagged=curves.theta)
    found.sound_slope = posterior.sound_slope
    sound = scores.only(~flagged)
    if sound.varied.sum() < FEWEST_ITEMS:
        found.skipped |= dict.fromkeys(_MODEL_PARTS[1:], f"fewer than {FEWEST_ITEMS} sound items are left")
    else:
        found.curves = FittedCurves.fit(sound) if flagged.any() else curves


def _rank_subjects(found: ScaleDiagnosis, table: pl.DataFrame, kept: Array) -> None:
    """By the share of all points, as a leaderboard does; but by ability if subjects met different items."""
    scores = found.scores
    points = table.group_by("item").agg(POINTS.mean()).sort("item").to_series(1).to_numpy()
    with_flagged, without = (
        ratio(scores.by_subject(scores.score * worth), scores.by_subject(worth))
        for worth in map(scores.repeat_by_item, (points, points * kept))
    )
    subjects = found.subjects.with_columns(
        items=scores.by_subject(), score=without, score_with_flagged=with_flagged
    )
    basis = "score"
    if found.curves is not None:
        measured = np.where(np.isnan(without), np.nan, 1)
        subjects = subjects.with_columns(theta=found.curves.theta * measured, se=found.curves.se * measured)
        basis = "score" if scores.complete else "theta"
    if (parts := scores.unlinked_parts()) > 1:
        found.notes.append(
            f"the subjects form {parts:,} sets that share no item, so places across sets are not comparable"
        )
    found.subjects = subjects.with_columns(
        pl.col(basis + suffix)
        .fill_nan(None)
        .round(9)
        .rank("min", descending=True)
        .cast(pl.Int64)
        .alias("rank" + suffix)
        for suffix in ("", "_with_flagged")
    ).drop("theta_with_flagged", strict=False)


def _check_the_rest(found: ScaleDiagnosis, sound: Scores, curves: FittedCurves, table: pl.DataFrame) -> None:
    found.precision = precision_of(sound, curves)
    infit, outfit, lz, p_value = fit.subject_fit(sound, curves)
    misfit = (q_values(p_value) <= _MISFIT_RATE) & (infit >= _MISFIT_FROM)
    found.subjects = found.subjects.with_columns(infit=infit, outfit=outfit, lz=lz, misfit=misfit)
    with _skipped_on_too_little_data(found, "pairs"):
        found.pairs = _pairs(sound, curves, found.names, found.notes)
    copies = (
        [] if found.pairs is None else found.pairs.filter(pl.col("q3") >= _COPIES_FROM)["other"].to_list()
    )
    distinct = sound.only(~found.names.is_in(copies).to_numpy())
    found.dimensions = dimensions.count_dimensions(distinct, curves)
    if found.dimensions is None:
        found.skipped["dimensions"] = (
            f"it takes {dimensions.FEWEST_ITEMS} items with {dimensions.FEWEST_SUBJECTS} subjects each"
        )
    with _skipped_on_too_little_data(found, "dif"):
        found.dif = compare_groups(sound, curves.theta, groups_of(table), found.names, found.notes)


def _pairs(sound: Scores, curves: FittedCurves, names: pl.Series, notes: list[str]) -> pl.DataFrame:
    pairs, tested, left_out = dependence.redundant_pairs(sound, curves)
    if not tested:
        raise TooLittleDataError(
            f"it takes {dependence.FEWEST_SHARED} subjects who answered the same two items"
        )
    if left_out:
        notes.append(f"the search for redundant pairs left out the {left_out:,} least answered items")
    named = {"item": names.gather(pairs.first), "other": names.gather(pairs.second)}
    return pl.DataFrame(named | {"q3": pairs.q3, "subjects": pairs.shared, "q_value": pairs.q_value})


def _study(
    table: pl.DataFrame, share: Array, facets: Sequence[str], notes: list[str]
) -> GeneralizabilityStudy:
    if not 1 < table["subject"].n_unique() < table.height:
        raise TooLittleDataError("it takes two subjects, and more than one score of a subject")
    if np.ptp(share) == 0:
        raise TooLittleDataError("all scores are the same")
    study = generalizability(share, facets_of(table, facets, notes))
    if any(each.facets == ("judge",) and each.relative * each.variance > 1e-9 for each in study.components):
        notes.append(
            "subjects met different judges, whose severity stays in this ranking; ogive replay removes it"
        )
    return study
