"""A scale's state as users read it."""

from ogive.schema.listings import ScaleStatus
from ogive.schema.settings import Settings
from ogive.state.scale.scale import Scale


def status_of(name: str, scale: Scale, settings: Settings, *, is_settled: bool) -> ScaleStatus:
    return ScaleStatus(
        name=name,
        responses=scale.responses,
        subjects=int(scale.population["subjects"].sum()),
        items=len(scale.items) - 1,  # one row stands for all one-off prompts
        corrections=len(scale.log.in_force()),
        bank_version=scale.bank_version,
        settled=is_settled,
        settings=settings.of_scale(name).model_dump(mode="json", exclude={"bank"}),
    )


def has_verdicts(scale: Scale) -> bool:
    """Whether some of its alerts come from the scale as a whole, and so follow the responses later."""
    findings = scale.item_monitor.detectors["finding"]["sequence"]
    return scale.joint_model.is_used or bool(findings.any())


def is_caught_up(scale: Scale) -> bool:
    """Whether its estimates and alerts cover all the evidence that has been merged into it."""
    if scale.log.needs_recomputing:
        return False
    return not has_verdicts(scale) or scale.log.reported_responses == scale.responses
