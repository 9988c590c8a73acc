"""A way of testing, by name, and what came of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import polars as pl

from ogive.models.adaptive.rat import MAX_ESTIMATES
from ogive.models.compiled import Array
from ogive.models.study import SELECTORS, interval
from ogive.models.study.estimators import named_estimators
from ogive.models.study.procedure import AdministeredTests

SELECTOR_NAMES = (*SELECTORS, "bobcat")
ESTIMATOR_NAMES = (*named_estimators(), "live")


@dataclass(frozen=True)
class Method:
    """A way of giving an adaptive test, for `Study.run`.

    Attributes:
        selector: How the next item is chosen: "random", "fisher", "kl", "maat" or "bobcat".
        estimator: How ability is estimated: "rat", "paper", "ml", "eap", "bagging", "adaboost", or "live" for
            the service itself.
        estimates: The size of an estimator's set, which is the paper's m.
        diversity: How hard RAT pushes its estimates apart, which is the paper's λ.

    Raises:
        ValueError: A name is unknown, `estimates` is outside 1 to 100, or `diversity` is negative.

    >>> from ogive.streams.simulate import Method
    >>> Method("kl", "live").check_model(is_irt=True)
    >>> Method("best")
    Traceback (most recent call last):
    ValueError: the selector 'best' is not one of random, fisher, kl, maat, bobcat
    """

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
        """Checks that the method can run, before any time is spent on a fit.

        Args:
            is_irt: Whether the response model is IRT in one dimension.

        Raises:
            ValueError: The estimator is "live", and the service lacks the model, the selector or so many
                estimates.
        """
        is_served = is_irt and self.selector in SELECTORS and self.estimates <= self.MAX_LIVE_ESTIMATES
        if self.estimator == "live" and not is_served:
            raise ValueError(
                "the estimator 'live' is the service itself, which takes the model irt, the selectors"
                f" {', '.join(SELECTORS)}, and up to {self.MAX_LIVE_ESTIMATES} estimates"
            )


class Outcome(NamedTuple):
    """What `Study.run` found.

    Attributes:
        method: The method that was run.
        tests: Each subject's `answers`, and the `path` of its estimates.
        steps: After how many items the figures were taken.
        figures: As `ogive.models.study.measure` gives them, with the resamples for paired comparisons.
        learned_noise: The guess and slip rates that the estimator "live" learned, or else None.

    >>> from ogive.streams.simulate import Method, Study
    >>> outcome = Study.simulated(items=50, subjects=20).run(Method(), steps=[5, 10])
    >>> outcome.table().select("estimator", "step").rows()
    [('rat', 5), ('rat', 10)]
    """

    method: Method
    tests: AdministeredTests
    steps: Sequence[int]
    figures: dict[str, Array]
    learned_noise: tuple[float, float] | None

    def table(self) -> pl.DataFrame:
        """Lays the figures out.

        Returns:
            A row for each step, with every figure and the ends of its 95% interval, such as `mse_low`.
        """
        columns = {
            name + suffix: values
            for name, figures in self.figures.items()
            for suffix, values in zip(("", "_low", "_high"), interval(figures), strict=True)
        }
        names = {"selector": self.method.selector, "estimator": self.method.estimator}
        return pl.DataFrame({**names, "step": self.steps, **columns})
