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
from ogive.models.study.selection import Selector
from ogive.models.study.subjects import LoggedSubjects, Subjects, candidate_counts

from .live import engine_for, learned_noise, run_live, warm_up
from .logs import divided_log
from .methods import Method, Outcome

ModelName = Literal["irt", "mirt", "ncdm"]

MAX_SUBJECTS = MAX_ITEMS = 100_000
MAX_LENGTH = 500
MAX_PATH_NUMBERS = 100_000_000

_LENGTH = 20
_TRAINING_SUBJECTS = 3000
_TRAINING_ITEMS = 60


@dataclass(frozen=True, eq=False)
class Study:
    """Items and subjects on which to compare adaptive tests. Build one with `simulated` or `logged`.

    Every `run` on it meets the same subjects.

    Attributes:
        model: The response model: the truth for simulated subjects, or a fit to the log.
        subjects: Those who are tested.
        earlier: Those whom the estimator "live" tests first, to learn from.
        bobcat: Gives the selector "bobcat", which is trained on first use.
        length: The number of items in each test.
        seed: For all draws.
        notes: What was left out of the input, or could be read in several ways.
        told: What the tests use in place of `model`, if they know of added noise.

    >>> from ogive.streams.simulate import Method, Study
    >>> study = Study.simulated(items=100, subjects=100).with_noise(guess=0.25, slip=0.05)
    >>> first, last = study.run(Method("fisher", "rat"), steps=[1, 20]).table()["mse"]
    >>> last < first
    True
    """

    model: ResponseModel
    subjects: Subjects
    earlier: Subjects | None
    bobcat: Callable[[], Selector]
    length: int
    seed: int
    notes: Sequence[str]
    told: ResponseModel | None = None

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
        """Builds a study of subjects whose abilities are drawn from N(0, I).

        Args:
            source: The calibrated items that they answer; by default random ones.
            model: "irt", "mirt" or "ncdm". On a bank, the last two have a dimension for each skill. NCDM is
                first trained on answers drawn from the multidimensional IRT model, and then taken as the
                truth.
            items: How many random items, if there is no `source`.
            dimensions: Of random items under "mirt" and "ncdm".
            subjects: How many are tested.
            earlier: How many the estimator "live" tests before them.
            length: Of each test; by default 20 items, or all if there are fewer.
            seed: For all draws.

        Returns:
            The study.

        Raises:
            ValueError: The model is unknown, a number is out of range, or the bank lacks parameters or the
                skills that the model needs.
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
            training_subjects = SimulatedSubjects.draw(of, _TRAINING_SUBJECTS, trained)
            return training_subjects.log(max(_TRAINING_ITEMS, 2 * steps), trained)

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
        """Builds a study that replays real answers. It fits 70% of the subjects and tests 10%.

        Args:
            source: Response files, or a table.
            model: "irt", "mirt" or "ncdm".
            bank: Gives items their skills. If it is calibrated, "irt" uses its parameters and fits nothing.
            dimensions: Under "mirt".
            scale: Which scale to use, if the responses have several.
            validation: Whether to test the other 20% of subjects instead, for tuning.
            earlier: How many of the fitted subjects the estimator "live" tests first.
            length: Of each test; by default what a typical subject's answers allow, up to 20 items.
            seed: For the split and all other draws.

        Returns:
            The study.

        Raises:
            ValueError: An option or the input is invalid, there are under 10 subjects, or no held-out subject
                answered enough items.

        >>> import numpy as np
        >>> import polars as pl
        >>> subject, item = np.divmod(np.arange(500), 10)
        >>> right = np.random.default_rng(0).logistic(size=500) < subject / 10 - 2.5
        >>> study = Study.logged(pl.DataFrame({"subject": subject, "item": item, "score": right}))
        >>> len(study.subjects), study.length
        (5, 8)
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
        earlier_subjects = None
        if earlier and candidate_counts(np.bincount(log.train.subject)).max() >= steps:
            earlier_subjects = LoggedSubjects.of(log.train, steps, before, most_items=4 * max(steps, _LENGTH))
            earlier_subjects = earlier_subjects.subset(np.arange(min(earlier, len(earlier_subjects))))
        bobcat = cache(lambda: _trained_bobcat(fitted, log.train, steps, seed))
        return cls(fitted, subjects, earlier_subjects, bobcat, steps, seed, notes)

    def with_noise(self, guess: float, slip: float, *, known: bool = False) -> "Study":
        """Makes the subjects guess and slip.

        Args:
            guess: The share of wrong answers that turn right.
            slip: The share of right answers that turn wrong.
            known: Whether the tests' model is told of it.

        Returns:
            A new study, with the same subjects.

        Raises:
            ValueError: A share is negative, or the two sum to 1 or more.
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
        """The true abilities, subjects x dimensions, or None for the subjects of a log."""
        return self.subjects.theta if isinstance(self.subjects, SimulatedSubjects) else None

    def run(self, method: Method, steps: Sequence[int] | None = None) -> Outcome:
        """Tests every subject.

        Args:
            method: The selector and the estimator.
            steps: After how many items to measure; by default after each.

        Returns:
            The tests and their figures.

        Raises:
            ValueError: A step is beyond the length, the method does not suit the model, or the study is too
                large to keep every estimate.
        """
        model = self.told or self.model
        subjects = self.subjects
        noise = None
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
            tests = run_live(engine, subjects, self.length, "tested")
            noise = learned_noise(engine)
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
