"""Fits the models on the training responses, and ranks them on the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from ogive.analysis.whole_tables import POINTS
from ogive.formats.tables.frames import Table
from ogive.models.compiled import Array
from ogive.models.tracing import DEFAULT_MODELS, Trace, TrajectoryModel, metrics, model_named

from .preparation import Axis, Prepared, prepare

_READ_THE_FILTER = {"filter", "gru"}


@dataclass(frozen=True)
class Tracing:
    """What `trace` found.

    Attributes:
        ranking: A row for each model, the best first: its log loss, AUC, calibration error and log evidence,
            and its gaps from the best with 95% intervals.
        models: The fitted models, by name.
        traces: By name, each model's `expected` score and `ability` before each row of `data.table`.
        data: The responses as the models met them, and how they were split.

    >>> import polars as pl
    >>> from ogive.streams.tracing import trace
    >>> found = trace(pl.DataFrame({"subject": ["a"] * 10, "score": [0, 1] * 5}), ["elo"])
    >>> found.verdict
    'Only elo was fitted.'
    >>> found.predictions.columns
    ['subject', 'item', 'score', 'split', 'elo']
    """

    ranking: pl.DataFrame
    models: dict[str, TrajectoryModel]
    traces: dict[str, Trace]
    data: Prepared

    @property
    def best(self) -> str:
        """The name of the model that ranks first."""
        return str(self.ranking["model"][0])

    @property
    def predictions(self) -> pl.DataFrame:
        """In the input's order: each model's expected score, in the response's own points."""
        table = self.data.table
        is_test = pl.int_range(pl.len()) >= self.data.training
        expected = {
            name: pl.col("min_score") + POINTS * pl.Series(trace.expected)
            for name, trace in self.traces.items()
        }
        split = pl.when(is_test).then(pl.lit("test")).otherwise(pl.lit("train"))
        return (
            table.select("row", "subject", "item", "score", split=split, **expected).sort("row").drop("row")
        )

    @property
    def parameters(self) -> pl.DataFrame:
        """What was fitted, as `model`, `parameter` and `value`."""
        rows = [(name, *each) for name, model in self.models.items() for each in model.parameters.items()]
        return pl.DataFrame(
            rows, {"model": pl.String, "parameter": pl.String, "value": pl.Float64}, orient="row"
        )

    @property
    def verdict(self) -> str:
        """A sentence on which model is best, and whether its lead is beyond chance."""
        tied = self.ranking.filter(pl.col("rank") > 1, pl.col("log_loss_gap_low") <= 0)["model"]
        if len(self.ranking) == 1:
            return f"Only {self.best} was fitted."
        if tied.is_empty():
            return f"{self.best} predicts best, and its lead over every other model is beyond chance."
        if self.ranking["log_loss_rank"][0] > 1:
            return f"{self.best} predicts as well as {', '.join(tied)}, and leads them in log evidence."
        return f"{self.best} predicts best, but the held-out responses cannot tell it from {', '.join(tied)}."


def trace(
    table: Table,
    models: Sequence[str] = DEFAULT_MODELS,
    *,
    subjects: Table | None = None,
    axis: Axis | None = None,
    scale: str | None = None,
    seed: int = 0,
    on_model: Callable[[str], object] = str,
) -> Tracing:
    """Ranks trajectory models by how well they predict each held-out response from those before it.

    Args:
        table: Responses, as `read_table` returns them. A `split` column says which are held out.
        models: Any of "filter", "elo", "growth", "walk", "gp", "changepoint", "gru", "bkt" and "bkt-forget".
        subjects: A row of covariates for each `subject`, on which "growth" may depend.
        axis: What ability moves along. By default "step", else "time", else the "order" of the rows.
        scale: Which scale to use, if the table has several.
        seed: For the split, the fits and the intervals.
        on_model: Is told each model's name before its fit, to show progress.

    Returns:
        The ranking, the fitted models and their predictions.

    Raises:
        ValueError: No model or an unknown one is named, or `prepare` refuses the input.

    >>> import numpy as np
    >>> import polars as pl
    >>> from ogive.streams.tracing import trace
    >>> random = np.random.default_rng(0)
    >>> knows = np.arange(30) >= random.geometric(0.1, (200, 1))
    >>> right = random.random(knows.shape) < np.where(knows, 0.95, 0.2)
    >>> table = pl.DataFrame({"subject": np.arange(200).repeat(30), "score": right.ravel()})
    >>> trace(table, ["elo", "walk", "bkt"]).best
    'bkt'
    """
    kinds = {name: model_named(name) for name in ([models] if isinstance(models, str) else models)}
    if not kinds:
        raise ValueError("no model was named")
    with_filter = not _READ_THE_FILTER.isdisjoint(kinds)
    data = prepare(table, subjects=subjects, axis=axis, scale=scale, seed=seed, with_filter=with_filter)
    training = data.log[: data.training]
    fitted = {}
    traces = {}
    for name, kind in kinds.items():
        on_model(name)
        fitted[name] = kind.fit(training, seed)
        traces[name] = fitted[name].predict(data.log)
    return Tracing(_ranking(data, fitted, traces, seed), fitted, traces, data)


def _ranking(
    data: Prepared, models: dict[str, TrajectoryModel], traces: dict[str, Trace], seed: int
) -> pl.DataFrame:
    cut = data.training
    score = data.log.score
    clusters = metrics.clusters_of(data.log.subject[cut:])
    weights = metrics.resamples(clusters, seed)
    draws = {
        name: metrics.measured(each.expected[cut:], score[cut:], clusters, weights)
        for name, each in traces.items()
    }
    evidence = {
        name: metrics.log_evidence(traces[name].expected[:cut], score[:cut], model.free_parameters)
        for name, model in models.items()
        if model.free_parameters is not None
    }
    order = metrics.ranked({name: own["log_loss"] for name, own in draws.items()}, evidence)
    rows = [
        {"rank": rank, "model": name}
        | _beside(draws[name], draws[order[0]])
        | {"log_evidence": evidence.get(name, np.nan)}
        for rank, name in enumerate(order, 1)
    ]
    places = {
        f"{name}_rank": pl.col(name).rank("min", descending=name in ("auc", "log_evidence"))
        for name in (*metrics.MEASURES, "log_evidence")
    }
    return pl.DataFrame(rows).fill_nan(None).with_columns(**places)


def _beside(own: dict[str, Array], best: dict[str, Array]) -> dict[str, float]:
    """Each measure, and its gap from the best model's with a paired 95% interval."""
    found = {name: float(own[name][0]) for name in metrics.MEASURES}
    for name in metrics.MEASURES:
        gaps = own[name] - best[name]
        low, high = metrics.interval(gaps)
        found |= {f"{name}_gap": float(gaps[0]), f"{name}_gap_low": low, f"{name}_gap_high": high}
    return found
