"""What lm-evaluation-harness logs for one sample under each metric.

Its `higher_is_better` speaks of the whole task's figure. For most metrics that is the mean of the samples'
values. A perplexity is exp(-mean) of log-likelihoods, so its samples point the other way.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .names import is_named
from .runs import Meaning

_PERPLEXITIES = ("perplexity", "word_perplexity", "byte_perplexity", "bits_per_byte")
_PERPLEXITY_AGGREGATIONS = ("perplexity", "weighted_perplexity", "bits_per_byte")
# For samples that were parted from their results file.
_USUALLY_LOWER = ("pct_stereotype", "pct_male_preferred", "likelihood_diff", "brier_score", "wer", "ter")
_ACCURACY = re.compile(r"acc|match|pass|^em\b")
_SHARE = re.compile(r"pct|rate|frac")
_NUMBER = re.compile(r"nan|\d+\.?\d*(?:e[-+]?\d+)?")


@dataclass(frozen=True)
class TaskMetrics:
    """The metrics of one task. A name may end in `,filter`, except in `score`."""

    likelihoods: frozenset[str]
    lower: frozenset[str]

    @classmethod
    def of(cls, config: Mapping[str, Any], higher_is_better: Mapping[str, bool | None]) -> "TaskMetrics":
        listed = [each for each in config.get("metric_list") or () if isinstance(each, dict)]
        aggregations = {str(each.get("metric")): each.get("aggregation") for each in listed}
        likelihoods = {name for name in _PERPLEXITIES if aggregations.get(name) is None}
        likelihoods |= {name for name, how in aggregations.items() if how in _PERPLEXITY_AGGREGATIONS}
        directions: dict[str, Any] = dict.fromkeys(_USUALLY_LOWER, False)
        directions |= {
            str(each.get("metric")): each["higher_is_better"] for each in listed if "higher_is_better" in each
        }
        directions |= {name: higher for name, higher in higher_is_better.items() if higher is not None}
        return cls(
            frozenset(likelihoods), frozenset(name for name in directions if directions[name] is False)
        )

    def score(self, metric: str, logged: object) -> object:
        """Some metrics log a pair, and leave the arithmetic to their aggregation.

        >>> rules = TaskMetrics.of({}, {})
        >>> rules.score("word_perplexity", [-900, 300]), rules.score("brier_score", [0, [0.5, 0.5]])
        (-3.0, 0.5)
        """
        if not isinstance(logged, list):
            return logged
        match logged:
            case [int() | float() as likelihood, int() | float() as length] if metric in self.likelihoods:
                return likelihood / length if length else None
            case [int() as gold, list() | str() as printed] if metric == "brier_score":
                # The harness logs an array as NumPy prints it: "[0.25 0.75]".
                chances = [float(each) for each in _NUMBER.findall(str(printed))]
                if chances:
                    return sum((chance - (at == gold)) ** 2 for at, chance in enumerate(chances))
        return None

    def meaning(self, metric: str) -> Meaning:
        name = _without_filter(metric)
        if name in self.likelihoods:
            # A model that guesses blindly loses 5.5 nats a byte, and some 15 a word.
            return Meaning(-10 if "byte" in name else -100, 0, lower_is_better=False)
        return Meaning(0, 2 if name == "brier_score" else 1, lower_is_better=name in self.lower or None)

    def notes(self, metric: str) -> list[str]:
        if _without_filter(metric) not in self.likelihoods:
            return []
        return [f"a sample's {metric} is its log-likelihood, so a higher score is a lower {metric}"]

    def choose(self, metrics: list[str], wanted: str | None) -> str | None:
        """Names alone decide, so that every run of a task gets the same metric."""
        asked = [name for name in metrics if wanted and is_named(name, wanted)]

        def rank(metric: str) -> tuple[bool, ...]:
            name = _without_filter(metric)
            is_loss = name in self.lower or name in self.likelihoods
            is_bounded = name in self.likelihoods or bool(_SHARE.search(name))
            return (
                is_loss,
                not _ACCURACY.search(name),
                is_loss and not is_bounded,
                is_loss and "byte" not in name,
            )

        return min(asked or metrics, key=rank, default=None)


def _without_filter(metric: str) -> str:
    return metric.split(",", maxsplit=1)[0]
