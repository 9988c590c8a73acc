"""The subject under review, and what a review can find."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ogive.models.compiled import Array
from ogive.models.dynamics.prior import DAY, TIME
from ogive.models.likelihood import Z95
from ogive.schema.outputs import Basis
from ogive.schema.settings import ScaleSettings
from ogive.state.scale.scale import Scale
from ogive.state.subject.packing import SITES, VERSIONS
from ogive.state.subjects import Subjects, names_of

ITEMS_NAMED = 5
_BACKFILL_SECONDS = DAY
UNKNOWN_SHARE = 0.5  # the share of their prior variance beyond which items count as unknown
TRAFFIC_MAY_HAVE_CHANGED = (
    "Too few of its items were known from before to tell, so the traffic may have changed instead."
)


@dataclass(kw_only=True)
class AlertSource:
    """Whose alerts a finding concerns."""

    scale: str
    subject: str
    basis: Basis
    skill: str | None = None
    version: str | None = None


@dataclass(kw_only=True)
class FoundChange(AlertSource):
    kind: Literal["regression", "improvement", "drift"]
    logits: tuple[float, float, float]  # the estimate, then its interval
    points: float
    pages: bool  # the alert is critical, and calls someone
    sequence: int
    since_sequence: int
    time: float  # NaN in a file without times
    since: float
    step: float
    items: list[str] = field(default_factory=list)
    remark: str = ""
    lower_is_better: bool = False


@dataclass(kw_only=True)
class Recovery(AlertSource):
    pass


@dataclass(kw_only=True)
class Confirmation(AlertSource):
    """An open regression has come to deserve a page."""

    change: FoundChange  # as it is now known


@dataclass(kw_only=True)
class Retraction(AlertSource):
    """What passed for an improvement, from this response on, was none."""

    since_sequence: int


Finding = FoundChange | Recovery | Confirmation | Retraction


@dataclass
class AlarmContext:
    """The subject whose detector has fired. `slot` is its row in `subjects`, and `head` its fixed fields."""

    subjects: Subjects
    slot: int
    scale: Scale
    settings: ScaleSettings
    now: float

    @property
    def head(self) -> Any:
        return self.subjects.records.heads[self.slot]

    def party(self, basis: Basis, skill: str | None = None, version: int | None = None) -> dict[str, Any]:
        scale, subject = names_of(self.subjects.fields[self.slot])
        name = self.version_name(self.head["version"] if version is None else version)
        return {"scale": scale, "subject": subject, "basis": basis, "skill": skill, "version": name}

    def moment(self, since_sequence: int, since: float) -> dict[str, Any]:
        sequence, time, step = self.head[["sequence", "time", "last_step"]].item()
        first = min(max(since_sequence, 1), sequence)
        return {"sequence": sequence, "since_sequence": first, "time": time, "since": since, "step": step}

    def change(self, party: dict[str, Any], moment: dict[str, Any], **found: Any) -> FoundChange:
        return FoundChange(**party, **moment, **found, lower_is_better=self.settings.lower_is_better)

    def version_name(self, key: int) -> str | None:
        versions = self.subjects.rows(self.slot, VERSIONS)
        return next((name.decode(errors="ignore") for name in versions["name"][versions["key"] == key]), None)

    @property
    def newest_version(self) -> str | None:
        versions = self.subjects.rows(self.slot, VERSIONS)
        return self.version_name(versions["key"][versions["stint_start"].argmax()]) if len(versions) else None

    def item_names(self, keys: Array) -> list[str]:
        return [name for key in keys.tolist() if (name := self.scale.item_of_result(key)[0])]

    def time_ago(self, responses: float) -> float:
        """When the subject gave the response that was so many before its last, as far as its sites tell."""
        sites = self.subjects.rows(self.slot, SITES)
        if self.head["axis"] != TIME or not len(sites):
            return float(self.head["time"])
        counts = np.cumsum(sites["responses"], dtype=np.float64)
        return float(np.interp(counts[-1] - responses + 1, counts, sites["position"]))

    @property
    def repeats(self) -> Any:
        return self.subjects.records.heads["repeats"].view(np.recarray)[self.slot]

    @property
    def items_are_unknown(self) -> bool:
        return bool(self.head["mix"]["unknown_share"] > UNKNOWN_SHARE)

    @property
    def is_live(self) -> bool:
        """False for history that is being filled in."""
        return not self.now - self.head["time"] > _BACKFILL_SECONDS

    def pages(self, points: float, log_odds: float) -> bool:
        """Whether a change is a regression that matters, and is still rare among all the scale's subjects."""
        subjects = max(int(self.scale.population["subjects"].sum()), 1)
        stands_out = subjects == 1 or log_odds >= math.log(subjects / self.settings.false_alarm_rate)
        return self.is_live and stands_out and points <= -self.settings.page_points


def interval(estimate: float, sd: float) -> tuple[float, float, float]:
    return estimate, estimate - Z95 * sd, estimate + Z95 * sd
