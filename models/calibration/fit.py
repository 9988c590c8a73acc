"""Sets a calibration up, runs it and collects the result."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from ogive.models.bank import Bank
from ogive.models.compiled import Array
from ogive.models.item_curve import logistic, success_given, success_slope

from .covariance import covariance_band, is_affordable
from .em import EmParameters, EmProblem, EmSolution, Identification, maximise
from .parameters import FLATTENING, ItemModel, ItemPrior, ParameterLayout, principal_slopes
from .posterior import Posteriors
from .responses import Cuts, Responses
from .result import Calibration, errors_of, estimates_of, flags_of, restore_anchors

MAX_DIMENSIONS = 16

# Without priors a trace of them remains: too faint to move an estimate that exists, it stops the others.
_TRACE_OF_PRIOR = 1e-4
_FEW_ANSWERS = 100_000  # below this, finer quadrature and tolerance cost no time that anybody notices
_REVERSED_CORRELATION = -3.0  # standard errors


def calibrate(
    responses: Responses,
    model: ItemModel = "2pl",
    *,
    dimensions: int = 1,
    skills: ArrayLike | None = None,
    prior: bool = True,
    anchors: Bank | None = None,
    standard_errors: bool = True,
    most_rounds: int = 1000,
) -> Calibration:
    """Fits items by marginal likelihood, for subjects whose abilities are Gaussian.

    Args:
        responses: Who answered what, and how well.
        model: "rasch", "2pl", "3pl", "4pl" or "graded". Only the graded model has thresholds; the others take
            a partial score as that share of a right answer.
        dimensions: Above 1, that many uncorrelated abilities are fitted, and rotated by varimax.
        skills: A Q-matrix of items x skills, to fit one correlated ability for each skill instead.
        prior: False gives maximum likelihood, under which an item with few answers may run off.
        anchors: An entry for every item. Those with a `b` stay as they are and set the scale.
        standard_errors: Whether to work out the items' standard errors.
        most_rounds: The limit on rounds of EM. The result says whether it converged before that.

    Returns:
        The items' parameters with their errors and flags, and the subjects' abilities.

    Raises:
        ValueError: The model is unknown, there are too many dimensions, an item has no skill, or the subjects
            and anchors cannot set a scale.

    >>> import numpy as np
    >>> from ogive.models.calibration import Responses, calibrate
    >>> random = np.random.default_rng(0)
    >>> logits = random.normal(size=(5000, 1)) - [-1, 0, 0, 1, 2]
    >>> answers = random.logistic(size=logits.shape) < logits
    >>> (calibrate(Responses.from_matrix(answers), "rasch").items.b.round() + 0).tolist()
    [-1.0, 0.0, 0.0, 1.0, 2.0]
    """
    if skills is None:
        _require_dimensions(dimensions, responses)
    measured = np.ones((responses.items, dimensions), bool) if skills is None else np.asarray(skills) != 0
    identification = _identification_of(responses, model, measured, dimensions, skills is not None, anchors)
    cuts = Cuts.of(responses, _cuts_per_item(responses, model, anchors))
    if identification == "uncorrelated":
        slopes = principal_slopes(cuts, dimensions)
    else:
        slopes = measured / np.sqrt(measured.sum(axis=1, keepdims=True))
    answers = len(cuts.answers.cut)
    tolerance = float(np.clip(2e-3 * answers / _FEW_ANSWERS * measured.shape[1] ** 2, 1e-4, 2e-2))

    def solve(slopes: Array) -> tuple[EmProblem, EmSolution]:
        layout = ParameterLayout.of(cuts, model, slopes, measured & (model != "rasch"), anchors)
        problem, start = _set_up(layout, identification, 1.0 if prior else _TRACE_OF_PRIOR)
        return problem, maximise(problem, start, tolerance, most_rounds)

    problem, solution = solve(slopes)
    # A fixed slope cannot turn by itself, and with a guess rate a reversed item may pass for a hard one.
    may_stick = model == "rasch" or (problem.layout.has_rates and problem.layout.dimensions == 1)
    if may_stick and (reversed_keys := _reversed_keys(problem, solution.point)).any():
        problem, solution = solve(np.where(reversed_keys[:, None], -1.0, slopes))
    point, expected, rounds, converged = solution
    layout = problem.layout
    posteriors = problem.posteriors
    if identification == "uncorrelated":
        point = _rotated(layout, point)
    if layout.dimensions > 1 or (standard_errors and layout.has_rates):
        expected = problem.expect(point, observed=True)
    items = estimates_of(layout, point)
    errors = None
    error_method: Literal["exact", "by item"] | None = None
    anchored = layout.anchored[cuts.first[:-1]]
    if anchors is not None:
        restore_anchors(items, anchors, anchored)
    if standard_errors:
        exact = is_affordable(problem)
        error_method = "exact" if exact else "by item"
        errors = errors_of(layout, point, covariance_band(problem, point, expected, exact))
    return Calibration(
        items=items,
        errors=errors,
        error_method=error_method,
        flags=flags_of(layout, items, errors, prior),
        anchored=anchored,
        theta=posteriors.mean,
        theta_se=np.sqrt(posteriors.covariance.diagonal(axis1=1, axis2=2)),
        mean=point.mean,
        covariance=point.covariance,
        log_likelihood=expected.log_likelihood,
        parameters=layout.size,
        rounds=rounds,
        converged=converged,
    )


def _require_dimensions(count: int, responses: Responses) -> None:
    if not 1 <= count <= min(MAX_DIMENSIONS, responses.items):
        limits = f"from 1 to {MAX_DIMENSIONS}, and no more than there are items"
        raise ValueError(f"{count} dimensions cannot be fitted: the number must be {limits}")


def _identification_of(
    responses: Responses,
    model: ItemModel,
    measured: Array,
    dimensions: int,
    by_skill: bool,
    anchors: Bank | None,
) -> Identification:
    """Checks that the request can be met, and names what holds its scale."""
    if model not in get_args(ItemModel):
        raise ValueError(f"the model {model!r} is not one of {', '.join(get_args(ItemModel))}")
    if measured.ndim != 2 or len(measured) != responses.items:
        raise ValueError(f"`skills` must have a row for each of the {responses.items:,} items")
    count = measured.shape[1]
    if dimensions not in (1, count):
        raise ValueError(f"{dimensions} dimensions were asked for, but there are {count} skills")
    _require_dimensions(count, responses)
    if not measured.any(axis=1).all():
        raise ValueError(f"item {np.argmin(measured.any(axis=1))} has no skill")
    if count > 1 and (model == "rasch" or anchors is not None):
        raise ValueError("the Rasch model and anchors need a single dimension")
    if anchors is None:
        if responses.subject.min() == responses.subject.max():
            raise ValueError("one subject cannot set a scale: add more subjects, or anchors")
        if model == "rasch":
            return "rasch"
        return "standard" if by_skill or count == 1 else "uncorrelated"
    if len(anchors) != responses.items:
        raise ValueError(f"`anchors` must have an entry for each of the {responses.items:,} items")
    fixed = np.isfinite(anchors.a * anchors.b)
    if not (fixed & (anchors.a != 0))[responses.item].any():
        raise ValueError("no anchor item with an `a` and a `b` was answered, so nothing links the scales")
    if fixed.all():
        raise ValueError("every item is an anchor, so nothing is left to calibrate")
    return "anchored"


def _cuts_per_item(responses: Responses, model: ItemModel, anchors: Bank | None) -> Array:
    own = responses.top_grade if model == "graded" else np.ones(responses.items, np.int32)
    if anchors is None:
        return own
    given = np.maximum(np.isfinite(anchors.thresholds).sum(axis=1), 1)
    return np.where(np.isfinite(anchors.a * anchors.b), given, own)


def _set_up(
    layout: ParameterLayout, identification: Identification, strength: float
) -> tuple[EmProblem, EmParameters]:
    dimensions = layout.dimensions
    cuts = layout.cuts
    table = layout.start.copy()
    mean = 0.0
    sd = 1.0
    if identification == "anchored":
        used = layout.anchored & (cuts.passed + cuts.failed > 0)
        a = table[used, 0]
        intercept = table[used, 1]
        logit = np.log((cuts.passed[used] + 0.5) / (cuts.failed[used] + 0.5))
        mean = float(a @ (logit - intercept) / (a @ a))
        sd = float(1 / np.sqrt(np.mean(a * a))) if layout.free[:, 0].any() else 1.0
        table[:, 0] /= sd
        table[:, 1] -= table[:, 0] * mean
    subjects = len(cuts.answers.start) - 1
    posteriors = Posteriors(
        mode=np.tile([mean] * dimensions + [1.0], (subjects, 1)),
        rule=np.zeros(subjects, np.int8),
        finer_by=layout.has_rates + (len(cuts.answers.cut) * dimensions**3 < _FEW_ANSWERS),
        mean=np.zeros((subjects, dimensions)),
        covariance=np.zeros((subjects, dimensions, dimensions)),
    )
    problem = EmProblem(
        layout,
        ItemPrior.of(layout, strength, identification == "uncorrelated", mean, sd),
        identification,
        posteriors,
    )
    return problem, EmParameters(layout.vector(table), np.full(dimensions, mean), sd**2 * np.eye(dimensions))


def _reversed_keys(problem: EmProblem, point: EmParameters) -> Array:
    """The items whose scores clearly fall as ability, judged without that answer, rises."""
    layout = problem.layout
    posteriors = problem.posteriors
    start, cut, passed, failed = layout.cuts.answers
    theta, variance = (
        np.repeat(part.ravel(), np.diff(start)) for part in (posteriors.mean, posteriors.covariance)
    )
    weight = np.maximum(passed + failed, 1e-30)
    slope, intercept, *rates = layout.table(point.items)[cut].T
    guess, slip = rates or (0.0, 0.0)
    known = logistic(np.clip(slope * theta + intercept, -20, 20))
    p = success_given(known, guess, slip)
    rise = slope * success_slope(known, guess, slip)
    pull = variance * rise / (p * (1 - p))
    theta -= pull * (passed - weight * p) / np.maximum(1 - pull * weight * rise, 0.1)

    def total(values: Array | None) -> Array:
        return np.bincount(cut, values, len(layout.start))

    score = passed / weight
    count = np.maximum(total(None), 1)
    theta = theta - (total(theta) / count)[cut]
    score = score - (total(score) / count)[cut]
    noise = np.sqrt(total(theta**2) * total(score**2) / count)
    falling = (total(theta * score) < _REVERSED_CORRELATION * noise - 1e-9) & ~layout.anchored
    return np.asarray(falling[layout.cuts.first[:-1]])


def _rotated(layout: ParameterLayout, point: EmParameters) -> EmParameters:
    """Kaiser's varimax, with the strongest dimension first and each one's slopes mostly positive."""
    table = layout.table(point.items)
    slopes = table[layout.cuts.first[:-1], : layout.dimensions]
    loadings = slopes / np.sqrt(1 / FLATTENING + (slopes**2).sum(axis=1, keepdims=True))
    turn = np.eye(layout.dimensions)
    for _ in range(200):
        turned = loadings @ turn
        left, _, right = np.linalg.svd(
            loadings.T @ (turned**3 - turned * (turned**2).mean(axis=0)) + turn * len(slopes) / 50
        )
        turn = left @ right
    turn = turn[:, np.argsort(-((slopes @ turn) ** 2).sum(axis=0))]
    table[:, : layout.dimensions] @= turn * np.copysign(1, (slopes @ turn).sum(axis=0))
    return point._replace(items=layout.vector(table))
