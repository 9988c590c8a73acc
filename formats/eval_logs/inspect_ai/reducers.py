"""Inspect's ways of making one score of a sample's epochs."""

import re
from collections import Counter
from math import comb
from statistics import median

_WITH_COUNT = re.compile(r"(at_least|pass_at|pass_k)_(\d+)")


def reduce_epochs(reducer: str, scores: list[float]) -> float | None:
    """Takes at least one score. Gives None for a reducer of the user's own, or where there are too few.

    >>> [reduce_epochs(name, [0, 1, 0, 0]) for name in ("max", "mode", "at_least_2", "pass_at_2", "pass_k_2")]
    [1, 0, 0.0, 0.5, 0.0]
    """
    commonest, votes = Counter(scores).most_common(1)[0]
    plain = {"max": max(scores), "min": min(scores), "median": median(scores), "mode": commonest}
    if reducer in plain:
        return plain[reducer]
    if reducer == "majority":
        return commonest if 2 * votes > len(scores) else None
    if not (named := _WITH_COUNT.fullmatch(reducer)):
        return None
    k = int(named[2])
    right = sum(score >= 1 for score in scores)
    if named[1] == "at_least":
        return float(right >= k)
    if len(scores) < k:
        return None
    if named[1] == "pass_at":
        return 1 - comb(len(scores) - right, k) / comb(len(scores), k)
    return comb(right, k) / comb(len(scores), k)
