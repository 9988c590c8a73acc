"""A response model and subjects, on which selectors and estimators are compared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

import numpy as np

from ogive.analysis.whole_tables import Source, table_of
from ogive.models.bank import Bank
from ogive.models.calibration import Responses, calibrate
from ogive.models.calibration.fit import MAX_DIMENSIONS
from ogive.models.compiled import Array
from ogive.models.study import IRT, SELECTORS, SimulatedSubjects, measure, run_tests
from ogive.models.study.estimators import named_estimators
from ogive.models.study.response import ResponseModel, q_matrix_of
from ogive.models.study.situation import Selector
from ogive.models.study.subjects import LoggedSubjects, Subjects, candidate_counts

from .live import engine_for, learned_noise, run_live, warm_up
from .logs import divided_log
from .methods import Method, Outcome

ModelName = Literal["irt", "mirt", "ncdm"]

MAX_SUBJECTS = MAX_ITEMS = 100_000
MAX_LENGTH = 500
MAX_PATH_NUMBERS = 100_000_000

_LENGTH = 20
_TRAINING_SUBJECTS, _TRAINING_ITEMS = 3000, 60


@dataclass(frozen=True, eq=False)
class Study:
    """Build one with `simulated` or `logged`. Every `run` on it meets the same subjects."""

    model: ResponseModel
    subjects: Subjects
    earlier: Subjects | None  # whom the live engine tests first
    bobcat: Callable[[], Selector]  # trains on first use
    length: int
    seed: int
    notes: Sequence[str]  # what was left out of the input, or read in one of several ways
    told: ResponseModel | None = None  # what the tests use in place of `model`, if they know of the noise

    @classmethod
    def simulated(
        cls,
        source: Bank | ResponseModel | None = None,
        model: ModelName = "irt",
        *,
        items: int = 1000,
        dimensions: int = 2,
        subjects: int = 1000,
        earlier: int = 2000,
        length: int | None = None,
        seed: int = 0,
    ) -> "Study":
        """Subjects drawn from N(0, I), who answer as `source` says, or else as `items` random items do.

        On a bank, `mirt` and `ncdm` have a dimension for each skill; on random items, `dimensions`. NCDM is
        first trained on answers drawn from the multidimensional IRT model, and then taken as the truth.
        """
        _check_request(model, dimensions, earlier, length, seed)
        _require_within("items", items, 1, MAX_ITEMS)
        _require_within("subjects", subjects, 1, MAX_SUBJECTS)
        tested, before, trained = np.random.default_rng([seed, 1]).spawn(3)
        notes: list[str] = []
        if source is None:
            truth: ResponseModel = IRT.random(items, 1 if model == "irt" else dimensions, seed=seed)
        else:
            truth = _model_of_bank(source, model, notes) if isinstance(source, Bank) else source
        steps = length or min(_LENGTH, truth.items)
        _require_within("length", steps, 1, truth.items)

        def draw_log(of: ResponseModel) -> Responses:
            pupils = SimulatedSubjects.draw(of, _TRAINING_SUBJECTS, trained)
            return pupils.log(max(_TRAINING_ITEMS, 2 * steps), trained)

        if model == "ncdm" and not isinstance(source, ResponseModel):
            truth = _fitted(draw_log(truth), model, dimensions, truth.q_matrix, seed)
        return cls(
            truth,
            SimulatedSubjects.draw(truth, subjects, tested),
            SimulatedSubjects.draw(truth, earlier, before) if earlier else None,
            cache(lambda: _trained_bobcat(truth, draw_log(truth), steps, seed)),
            steps,
            seed,
            notes,
        )

    @classmethod
    def logged(
        cls,
        source: Source,
        model: ModelName = "irt",
        *,
        bank: Bank | None = None,
        dimensions: int = 2,
        scale: str | None = None,
        validation: bool = False,
        earlier: int = 2000,
        length: int | None = None,
        seed: int = 0,
    ) -> "Study":
        """The paper's protocol: fits 70% of the subjects and tests 10%, or with `validation` the rest.

        `bank` gives items their skills. If it is calibrated, `irt` uses its parameters and fits nothing.
        """
        _check_request(model, dimensions, earlier, length, seed)
        dividing, tested, before = np.random.default_rng([seed, 2]).spawn(3)
        notes: list[str] = []
        is_given = model == "irt" and bank is not None and bool(np.isfinite(bank.b).any())
        log = divided_log(table_of(source), bank, scale, dividing, notes, only_calibrated=is_given)
        held_out = log.validation if validation else log.test
        typical = int(np.median(candidate_counts(np.bincount(held_out.subject))))
        steps = length or min(max(typical, 1), _LENGTH)
        subjects = LoggedSubjects.of(held_out, steps, tested)
        if too_short := held_out.subjects - len(subjects):
            notes.append(f"held-out subjects left out, with too few answers for {steps} steps: {too_short:,}")

        if is_given:
            fitted: ResponseModel = _model_of_bank(log.bank, model, notes)
        else:
            fitted = _fitted(log.train, model, dimensions, q_matrix_of(log.bank.skills), seed)
        forerunners = None
        if earlier and candidate_counts(np.bincount(log.train.subject)).max() >= steps:
            forerunners = LoggedSubjects.of(log.train, steps, before, most_items=4 * max(steps, _LENGTH))
            forerunners = forerunners.take(np.arange(min(earlier, len(forerunners))))
        bobcat = cache(lambda: _trained_bobcat(fitted, log.train, steps, seed))
        return cls(fitted, subjects, forerunners, bobcat, steps, seed, notes)

    def with_noise(self, guess: float, slip: float, *, known: bool = False) -> "Study":
        """Subjects who turn wrong answers right at the rate `guess`, and right ones wrong at `slip`.

        The model is told of it only if it is `known`.
        """
        random = np.random.default_rng([self.seed, 3])
        return replace(
            self,
            told=(self.told or self.model).with_noise(guess, slip) if known else self.told,
            subjects=self.subjects.with_noise(guess, slip, random),
            earlier=self.earlier and self.earlier.with_noise(guess, slip, random),
        )

    @property
    def true_theta(self) -> Array | None:
        return self.subjects.theta if isinstance(self.subjects, SimulatedSubjects) else None

    def run(self, method: Method, steps: Sequence[int] | None = None) -> Outcome:
        """Tests every subject, and measures at `steps`, or else at every step."""
        model, subjects, noise = self.told or self.model, self.subjects, None
        method.check_model(is_irt=isinstance(model, IRT) and model.dimensions == 1)
        steps = list(steps or range(1, self.length + 1))
        for step in steps:
            _require_within("steps", step, 1, self.length)
        if (numbers := len(subjects) * self.length * method.estimates * model.dimensions) > MAX_PATH_NUMBERS:
            raise ValueError(
                f"subjects x length x estimates x dimensions is {numbers:,}, and at most"
                f" {MAX_PATH_NUMBERS:,} can be kept: test fewer subjects"
            )
        if method.estimator == "live" and isinstance(model, IRT):
            engine = engine_for(model, method)
            if self.earlier:
                warm_up(engine, self.earlier, self.length)
            tests, noise = run_live(engine, subjects, self.length, "tested"), learned_noise(engine)
        else:
            selector = self.bobcat() if method.selector == "bobcat" else SELECTORS[method.selector]
            estimator = named_estimators(method.estimates, method.diversity)[method.estimator]
            tests = run_tests(model, subjects, selector, estimator, self.length, seed=self.seed)
        return Outcome(method, tests, steps, measure(self.model, subjects, tests, steps), noise)


def _check_request(model: str, dimensions: int, earlier: int, length: int | None, seed: int) -> None:
    if model not in ("irt", "mirt", "ncdm"):
        raise ValueError(f"the model {model!r} is not one of irt, mirt, ncdm")
    _require_within("dimensions", dimensions, 2, MAX_DIMENSIONS)
    _require_within("earlier", earlier, 0, MAX_SUBJECTS)
    _require_within("length", 1 if length is None else length, 1, MAX_LENGTH)
    _require_within("seed", seed, 0, 2**32)


def _require_within(name: str, value: int, low: int, high: int) -> None:
    if not low <= value <= high:
        raise ValueError(f"`{name}` is {value:,}, outside {low:,} to {high:,}")


def _model_of_bank(bank: Bank, model: ModelName, notes: list[str]) -> IRT:
    """In several dimensions, an item's slope is divided evenly among its skills."""
    irt = IRT.of_bank(bank)
    if graded := np.count_nonzero(np.isfinite(bank.thresholds).any(axis=1)):
        notes.append(f"graded items, taken as right or wrong at the mean of their thresholds: {graded:,}")
    if model == "irt":
        return irt
    q_matrix = _covering(irt.q_matrix, model)
    return replace(
        irt, slopes=irt.slopes * q_matrix / np.sqrt(q_matrix.sum(axis=1))[:, None], q_matrix=q_matrix
    )


def _covering(q_matrix: Array, model: ModelName) -> Array:
    """Items with no skill share one of their own."""
    if not q_matrix.any():
        raise ValueError(
            f"the model {model} needs skills: add a `skill` column to the responses or to --bank"
        )
    is_bare = ~q_matrix.any(axis=1, keepdims=True)
    return np.hstack([q_matrix, is_bare]) if is_bare.any() else q_matrix


def _fitted(log: Responses, model: ModelName, dimensions: int, q_matrix: Array, seed: int) -> ResponseModel:
    if model == "ncdm":
        from ogive.models.study.ncdm import train_ncdm  # torch takes seconds to load

        return train_ncdm(log, _covering(q_matrix, model), seed=seed)
    fit = calibrate(log, dimensions=1 if model == "irt" else dimensions, standard_errors=False)
    return IRT.of_calibration(fit, q_matrix)


def _trained_bobcat(model: ResponseModel, log: Responses, length: int, seed: int) -> Selector:
    from ogive.models.study.bobcat import train_bobcat

    longest = int(candidate_counts(np.bincount(log.subject)).max())
    return train_bobcat(model, log, max(min(length, longest), 1), seed=seed)
