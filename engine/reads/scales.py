"""A scale's state as users read it."""

from ogive.models.items import ONE_OFF
from ogive.schema.listings import ScaleStatus
from ogive.schema.settings import Settings
from ogive.state.scale.scale import Scale

# A recomputation costs in proportion to the whole history, and holds it in memory. So without a correction it
# waits until this share of the responses is new, and is left out past this count.
_NEW_SHARE = 0.02
_MOST_RESPONSES = 5_000_000


def status_of(name: str, scale: Scale, settings: Settings, *, is_settled: bool) -> ScaleStatus:
    return ScaleStatus(
        name=name,
        responses=scale.responses,
        subjects=int(scale.population["subjects"].sum()),
        items=_count_items(scale),
        corrections=len(scale.log.in_force()),
        bank_version=scale.bank_version,
        settled=is_settled,
        settings=settings.of_scale(name).model_dump(mode="json", exclude={"bank"}),
    )


def has_verdicts(scale: Scale) -> bool:
    """Whether some of its alerts come from the scale as a whole, and so follow the responses later."""
    findings = scale.item_monitor.detectors["finding"]["sequence"]
    return scale.joint_model.is_used or bool(findings.any())


def has_grown(scale: Scale, settings: Settings) -> bool:
    """Whether it has so many new responses that it is to be recomputed once they pause."""
    if not settings.settle_after_seconds or scale.responses > _MOST_RESPONSES:
        return False
    return scale.log.responses_since > _NEW_SHARE * scale.responses


def is_caught_up(scale: Scale, settings: Settings) -> bool:
    """Whether its estimates and alerts cover all the evidence that has been merged into it."""
    if scale.log.needs_recomputing or has_grown(scale, settings):
        return False
    return not has_verdicts(scale) or scale.log.reported_responses == scale.responses


def _count_items(scale: Scale) -> int:
    """Those that are in the bank or have been answered. One row stands for all one-off prompts."""
    rows = slice(ONE_OFF + 1, len(scale.items))
    return int((scale.fixed["listed"][rows] | (scale.items.terms["responses"][rows] > 0)).sum())
