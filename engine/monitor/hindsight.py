"""Finds the alerts that, once all responses are in, turn out to come from the order of a benchmark's items.

While it lasts, a first pass that is sorted by task cannot be told from traffic in which the subject changes.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from ogive.engine.fit.run_history import may_be_one_pass
from ogive.engine.step.response_update import EVAL_SECONDS
from ogive.engine.step.run_counts import draws_from_pool
from ogive.models.dynamics.mix import repeats_itself
from ogive.models.dynamics.prior import TIME
from ogive.schema.outputs import Alert
from ogive.state.scale.scale import Scale
from ogive.state.subject.packing import ITEMS, SITES
from ogive.state.subjects import Subjects

_IN_ORDER = 0.9  # the share of a subject's items that the scale first met after the one before


def due_to_order(alerts: Iterable[Alert], subjects: Subjects, scales: Mapping[str, Scale]) -> Iterator[Alert]:
    """Those of a first pass that was run again, or that moved most who took it in one order."""
    by_scale: defaultdict[str, list[Alert]] = defaultdict(list)
    for alert in alerts:
        if alert.basis == "stream":
            by_scale[alert.scale].append(alert)
    for name, own in by_scale.items():
        slots = subjects.slots[name]
        takers = {each for each, slot in slots.items() if _follows_order(subjects, slot, scales[name])}
        moved = takers & {alert.name for alert in own}
        is_sorted = len(moved) > max(len(takers) / 2, 1)
        for alert in own:
            if (is_sorted and alert.name in moved) or _was_run_again(subjects, slots[alert.name], alert):
                yield alert


def _follows_order(subjects: Subjects, slot: int, scale: Scale) -> bool:
    head = subjects.records.heads[slot]
    if not may_be_one_pass(head, scale):
        return False
    if head["axis"] == TIME and np.ptp(subjects.rows(slot, SITES)["position"]) > EVAL_SECONDS:
        return False
    rows = scale.items.rows_of(subjects.rows(slot, ITEMS)["key"])
    return bool((np.diff(rows) > 0).sum() > _IN_ORDER * head["sequence"])


def _was_run_again(subjects: Subjects, slot: int, alert: Alert) -> bool:
    """Then the test of reruns has seen whatever really changed."""
    head = subjects.records.heads.view(np.recarray)[slot]
    is_rerun = head.run.tests and repeats_itself(head.repeats) and not draws_from_pool(head)
    return bool(is_rerun and alert.sequence <= head.run.longest)
