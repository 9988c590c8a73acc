"""What an evaluation's value or label says as a score: its range, and which end is the good one."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from ogive.schema.evaluation_settings import EvaluationSettings, ScoreSettings
from ogive.schema.events import InvalidResponseError

from .evaluations import Evaluation

MAX_NAMES = 10_000
_NO_RULE = ScoreSettings()

# Labels that say how good an output is, whatever the criterion and whichever way its values run.
_GOOD = "pass passed correct good relevant faithful factual grounded complete concise safe non_toxic"
_GOOD += " no_pii_detected no_friction thumbs_up"
_BAD = "fail failed incorrect bad irrelevant not_relevant unrelated unfaithful hallucinated incomplete"
_BAD += " verbose unsafe toxic pii_detected friction thumbs_down"
_VERDICTS = dict.fromkeys(_GOOD.split(), True) | dict.fromkeys(_BAD.split(), False)
# Labels that only answer the criterion, so that "yes" is bad where the criterion is toxicity.
_ANSWERS = {"yes": True, "true": True, "no": False, "false": False}
# The criteria that Phoenix's own evaluators minimise.
_LOWER_IS_BETTER = ("hallucination", "toxicity", "pii_detection", "user_friction")


class UnknownMeaningError(InvalidResponseError):
    """Nothing is wrong with the evaluation, but the settings do not say what its scores mean."""


def plain_word(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.strip().casefold())


def is_known_label(label: str) -> bool:
    return plain_word(label) in _VERDICTS or plain_word(label) in _ANSWERS


class _Verdicts:
    """The values that came with a criterion's good and bad verdicts, which show the way that it runs."""

    def __init__(self) -> None:
        self._counts = {True: 0, False: 0}
        self._means = {True: 0.0, False: 0.0}

    def add(self, is_good: bool, value: float) -> None:
        self._counts[is_good] += 1
        self._means[is_good] += (value - self._means[is_good]) / self._counts[is_good]

    @property
    def show_direction(self) -> bool:
        return all(self._counts.values()) and self._means[True] != self._means[False]

    @property
    def good_are_lower(self) -> bool:
        return self._means[True] < self._means[False]


class Scorer:
    """Gives evaluations their scores.

    A range is never inferred, since one taken from the values would hide a change in them. It is 0 to 1
    unless it is stated. `survey` tells a criterion with another range from a stray value, so that the 1s of
    a grade from 1 to 5 are not taken for full marks.

    >>> Scorer(EvaluationSettings()).score(Evaluation(id="a", name="toxicity", value=0.25))
    {'score': 0.25, 'lower_is_better': True}
    """

    def __init__(self, settings: EvaluationSettings, for_all: ScoreSettings = _NO_RULE) -> None:
        self._settings = settings
        self._for_all = for_all
        self._inside: Counter[str] = Counter()
        self._outside: Counter[str] = Counter()
        self._read_by_label: set[str] = set()  # criteria whose verdicts come with values outside 0 to 1
        self._verdicts: defaultdict[str, _Verdicts] = defaultdict(_Verdicts)

    def survey(self, evaluations: Iterable[Evaluation]) -> None:
        """Notes for each criterion the values of its verdicts, and those inside and outside 0 to 1."""
        if len(self._inside) + len(self._outside) + len(self._verdicts) > MAX_NAMES:
            self._verdicts.clear()
            self._inside.clear()
            self._outside.clear()
            self._read_by_label.clear()
        for evaluation in evaluations:
            if evaluation.value is None or evaluation.error:
                continue
            is_good = _VERDICTS.get(plain_word(evaluation.label or ""))
            if is_good is not None:
                self._verdicts[evaluation.name].add(is_good, evaluation.value)
            if self._stated_range(evaluation) is None:
                counts = self._inside if 0 <= evaluation.value <= 1 else self._outside
                counts[evaluation.name] += 1
                if counts is self._outside and is_good is not None:
                    self._read_by_label.add(evaluation.name)

    def score(self, evaluation: Evaluation) -> dict[str, Any]:
        """The score with its range and direction, or the `error`. Raises `InvalidResponseError`."""
        if evaluation.error:
            return {"error": evaluation.error}
        stated_range = self._stated_range(evaluation)
        low, high = stated_range or (0, 1)
        lower_is_better = self._is_lower_better(evaluation)
        label = plain_word(evaluation.label or "")
        labels = {plain_word(name): value for name, value in self._rule(evaluation).labels.items()}
        value = labels.get(label, evaluation.value)

        # With no stated range, only a value between 0 and 1 says more than a verdict does.
        has_usable_value = value is not None and (stated_range is not None or 0 < value < 1)
        if label in _VERDICTS and label not in labels and not has_usable_value:
            lower_is_better = bool(lower_is_better)
            value = low if _VERDICTS[label] == lower_is_better else high
        elif value is not None:
            self._check_range(evaluation, value, stated_range)
        elif label in _ANSWERS:
            value = high if _ANSWERS[label] else low
        else:
            problem = f"{evaluation.name!r} has labels of unknown worth; give its `labels` in "
            raise UnknownMeaningError("missing_field", None, problem + _table_of(evaluation.name))

        fields: dict[str, Any] = {"score": float(value)}
        if (low, high) != (0, 1):
            fields |= {"min_score": low, "max_score": high}
        if lower_is_better is not None:
            fields["lower_is_better"] = lower_is_better
        return fields

    def _is_lower_better(self, evaluation: Evaluation) -> bool | None:
        """None leaves it to the scale's setting."""
        for source in (self._rule(evaluation), evaluation):
            if source.lower_is_better is not None:
                return source.lower_is_better
        if evaluation.name in self._verdicts and self._verdicts[evaluation.name].show_direction:
            return self._verdicts[evaluation.name].good_are_lower
        return True if plain_word(evaluation.name) in _LOWER_IS_BETTER else None

    def _rule(self, evaluation: Evaluation) -> ScoreSettings:
        return self._settings.scores.get(evaluation.name, _NO_RULE)

    def _stated_range(self, evaluation: Evaluation) -> tuple[float, float] | None:
        rule = self._rule(evaluation)
        for source in (self._for_all, rule, evaluation):
            if source.min_score is not None or source.max_score is not None:
                return source.min_score or 0, 1 if source.max_score is None else source.max_score
        if len(set(rule.labels.values())) > 1:
            return min(rule.labels.values()), max(rule.labels.values())
        return None

    def _check_range(
        self, evaluation: Evaluation, value: float, stated_range: tuple[float, float] | None
    ) -> None:
        name = evaluation.name
        advice = f"give its `min_score` and `max_score` in {_table_of(name)}"
        is_other_label = evaluation.label is not None and name in self._read_by_label
        if stated_range is None and (self._outside[name] > self._inside[name] or is_other_label):
            raise UnknownMeaningError("out_of_range", None, f"{name!r} does not run from 0 to 1; {advice}")
        low, high = stated_range or (0, 1)
        if not low <= value <= high:
            problem = f"{name!r} is {value:g}, outside {low:g} to {high:g}; {advice}"
            raise InvalidResponseError("out_of_range", None, problem)


def _table_of(name: str) -> str:
    return f'the settings, under [evaluations.scores."{name}"]'
