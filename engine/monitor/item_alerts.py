"""Puts what a scale has found of its items into alerts."""

from typing import Any

from ogive.models.dynamics.item_change import ALERTED
from ogive.models.dynamics.item_review import MISCALIBRATED, RANDOM, REVERSED
from ogive.models.likelihood import Z95
from ogive.schema.events import iso_time
from ogive.schema.outputs import Alert, ProposedAlert, Verdict
from ogive.state.format import key_of
from ogive.state.scale.item_drift import MOST_WITHHELD
from ogive.state.scale.scale import Scale

_LEAK = 1.5  # logits


def _what_happened(cause: int, size: float, points: float) -> str:
    # At first, a hard item that has leaked looks much like one that has broken.
    other = " It is also much easier, so it may have leaked instead." * (size > _LEAK)
    if cause == RANDOM:
        return f"seems broken: its scores no longer follow ability. Check how it is shown and graded.{other}"
    if cause == REVERSED:
        return f"seems broken: its scores have turned round. Check its key.{other}"
    way, extent = (
        "easier" if size > 0 else "harder",
        f"by {abs(size):.2f} logits, or {abs(points):.0f} points",
    )
    found = f"is {way} than the bank says" if cause == MISCALIBRATED else f"has become {way}"
    guess = " It may have leaked." if size > _LEAK else " It may be broken." if size < -_LEAK else ""
    return f"{found}, {extent} of expected score.{guess}"


def _alert(scale: str, item: str, finding: Any) -> Alert:
    sequence, since_sequence, time, since, size, sd, points, cause, is_withheld = finding.item()
    fate = "It is not served, and says nothing of ability, until this alert is accepted."
    if not is_withheld:
        fate = (
            f"Abilities allow for that. It is still served, since at most {MOST_WITHHELD:.0%} are withheld."
        )
    return Alert(
        id=f"{key_of(repr((scale, 'item', item))):016x}-{sequence}",
        scale=scale,
        role="item",
        name=item,
        kind="drift",
        time=iso_time(round(time, 3)) if time == time else None,
        since=iso_time(round(since, 3)) if since == since else None,
        sequence=sequence,
        since_sequence=min(since_sequence, sequence),
        step=None,
        change=round(-size, 3),
        low=round(-size - Z95 * sd, 3),
        high=round(-size + Z95 * sd, 3),
        points=round(points, 2),
        basis="item",
        version=None,
        severity="warning",
        url=None,
        message=f"Item {item} on scale {scale} {_what_happened(cause, size, points)} {fate}",
    )


def item_verdicts(name: str, scale: Scale) -> dict[tuple[str, str], Verdict]:
    """By role and name, for every item that has ever been alerted on. One that was cleared has no claim."""
    verdicts, detectors = {}, scale.item_monitor.detectors
    for detector in detectors[detectors["finding"]["sequence"] > 0]:
        if item := scale.items.names_by_key.get(int(detector["key"])):
            claims = (
                [ProposedAlert(_alert(name, item, detector["finding"]), True)]
                if detector["state"] == ALERTED
                else []
            )
            verdicts["item", item] = Verdict(name, "item", item, claims)
    return verdicts
