"""A way of testing, by name, and what came of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import polars as pl

from ogive.models.adaptive.rat import MAX_ESTIMATES
from ogive.models.compiled import Array
from ogive.models.study import SELECTORS, interval
from ogive.models.study.estimators import named_estimators
from ogive.models.study.procedure import Tests

SELECTOR_NAMES = (*SELECTORS, "bobcat")
ESTIMATOR_NAMES = (*named_estimators(), "live")


@dataclass(frozen=True)
class Method:
    """The paper's m is `estimates`, and its λ is `diversity`."""

    MAX_LIVE_ESTIMATES: ClassVar[int] = MAX_ESTIMATES

    selector: str = "fisher"
    estimator: str = "rat"
    estimates: int = 5
    diversity: float = 0.1

    def __post_init__(self) -> None:
        for kind, known in ("selector", SELECTOR_NAMES), ("estimator", ESTIMATOR_NAMES):
            if getattr(self, kind) not in known:
                raise ValueError(f"the {kind} {getattr(self, kind)!r} is not one of {', '.join(known)}")
        named_estimators(self.estimates, self.diversity)  # which checks both

    def check_model(self, *, is_irt: bool) -> None:
        is_served = is_irt and self.selector in SELECTORS and self.estimates <= self.MAX_LIVE_ESTIMATES
        if self.estimator == "live" and not is_served:
            raise ValueError(
                "the estimator 'live' is the service itself, which takes the model irt, the selectors"
                f" {', '.join(SELECTORS)}, and up to {self.MAX_LIVE_ESTIMATES} estimates"
            )


class Outcome(NamedTuple):
    method: Method
    tests: Tests
    steps: Sequence[int]
    figures: dict[str, Array]  # as `measure` gives them
    learned_noise: tuple[float, float] | None  # the live engine's guess and slip rates

    def table(self) -> pl.DataFrame:
        """A row for each step, with every figure and its 95% interval."""
        columns = {
            name + suffix: values
            for name, figures in self.figures.items()
            for suffix, values in zip(("", "_low", "_high"), interval(figures), strict=True)
        }
        names = {"selector": self.method.selector, "estimator": self.method.estimator}
        return pl.DataFrame({**names, "step": self.steps, **columns})
