"""Tells learning from drift in a log, and gives the results as tables."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ogive.analysis.whole_tables import Source, table_of
from ogive.models.bank import Bank
from ogive.models.learning.change import Changes, changes
from ogive.models.learning.effects import Effects, Estimate
from ogive.models.learning.rules import Comparison, compare_rules
from ogive.models.learning.skills import skills_of
from ogive.models.likelihood import Z95

from .reading import NamedLog, read_log
from .wording import findings, meaning

_CURVE_POINTS = 30
_INTERVAL = dict.fromkeys(("value", "low", "high"), pl.Float64)


@dataclass(frozen=True, eq=False)
class Learning:
    """Effects are in logits, with 95% intervals. They are NaN where the log cannot measure them."""

    findings: list[str]  # in plain words
    rule: str
    effects: dict[str, Estimate]
    tables: dict[str, pl.DataFrame]  # effects, rules, curves; and feedback, groups, changes, skills, mastery
    notes: list[str]


def learning(
    source: Source, bank: Bank | None = None, *, scale: str | None = None, session_gap_minutes: float = 60
) -> Learning:
    """Estimates change within sessions and between them, and compares the learning rules."""
    named, comparison = fitted(source, bank, scale, session_gap_minutes)
    effects, change = Effects(comparison), changes(comparison, named.group)
    found = _estimates(comparison, effects) | ({"change": change.population} if change else {})
    kinds = {name: effects.gain("practice", "skill", kind=at) for at, name in enumerate(named.kinds)}
    tables = {
        "effects": _table("effect", found).with_columns(
            meaning=pl.Series([meaning(name, named.unit) for name in found], dtype=pl.String)
        ),
        "rules": pl.DataFrame(
            {
                "rule": list(comparison.fits),
                "log_evidence": [fit.log_evidence for fit in comparison.fits.values()],
                "probability": list(comparison.probabilities.values()),
            }
        ),
        "curves": _curves(comparison, effects),
    }
    if len(kinds) > 1:
        tables["feedback"] = _table("feedback", kinds)
    if change:
        tables |= _change_tables(named, change)
    if named.log.skills:
        tables |= _skill_tables(named, comparison)
    notes = named.notes + [
        f"the fit of `{rule}` did not settle" for rule, fit in comparison.fits.items() if not fit.is_settled
    ]
    if not comparison.items_are_settled:
        notes.append("the difficulties of the items did not settle, so the effects are approximate")
    return Learning(findings(named, comparison, found, change), comparison.winner, found, tables, notes)


def fitted(
    source: Source, bank: Bank | None, scale: str | None, session_gap_minutes: float
) -> tuple[NamedLog, Comparison]:
    named = read_log(table_of(source), bank, scale, session_gap_minutes)
    return named, compare_rules(named.log)


def _estimates(comparison: Comparison, effects: Effects) -> dict[str, Estimate]:
    found, free = {}, comparison.fit.problem.free
    if effects.has("practice"):
        found["gain"] = effects.gain("practice", "skill")
    if effects.has("skill"):
        found["skill_gain"] = effects.gain("skill")
    if effects.has("repeat"):
        found["repeat_gain"] = effects.plain("repeat")
    if effects.has("position"):
        found["within_session"] = effects.within_sessions()
        found["position"] = effects.position(max(int(np.median(np.bincount(comparison.log.session))) - 1, 1))
    if effects.has("drift"):
        found["drift"] = effects.plain("drift")
        found |= {"drift_spread": effects.spread("rate"), "wander": effects.spread("wander")}
    if "form" in free:
        found["form"] = effects.spread("form")
    return found | {name: effects.dynamics(name) for name in ("step", "momentum") if name in free}


def _table(key: str, estimates: dict[str, Estimate]) -> pl.DataFrame:
    rows = [(name, *each[:3]) for name, each in estimates.items()]
    return pl.DataFrame(rows, schema={key: pl.String, **_INTERVAL}, orient="row")


def _curves(comparison: Comparison, effects: Effects) -> pl.DataFrame:
    log, rows = comparison.log, []
    practised = log.by_skill if log.skills > 1 else log.by_subject
    curves = {"practice": (effects.practice, practised.run), "position": (effects.position, log.session)}
    for name, (at, runs) in curves.items():
        if name in comparison.design.effects:
            counts = np.unique(np.linspace(0, np.quantile(np.bincount(runs), 0.75), _CURVE_POINTS).round())
            rows += [(name, count, *at(count)[:3]) for count in map(int, counts)]
    return pl.DataFrame(rows, schema={"curve": pl.String, "responses": pl.Int64, **_INTERVAL}, orient="row")


def _change_tables(named: NamedLog, change: Changes) -> dict[str, pl.DataFrame]:
    columns = {
        "subject": named.subjects.gather(change.subjects),
        "responses_before": change.responses[:, 0],
        "responses_after": change.responses[:, 1],
        "before": change.before,
        "change": change.change,
        "low": change.change - change.reach,
        "high": change.change + change.reach,
    }
    groups = {named.groups[at]: each for at, each in change.groups.items()}
    return {"changes": pl.DataFrame(columns)} | ({"groups": _table("group", groups)} if groups else {})


def _skill_tables(named: NamedLog, comparison: Comparison) -> dict[str, pl.DataFrame]:
    skills = skills_of(comparison)
    mastery = {
        "subject": named.subjects.gather(skills.subject),
        "skill": named.skills.gather(skills.skill),
        "responses": skills.responses,
        "ability": skills.ability,
        "low": skills.ability - Z95 * skills.sd,
        "high": skills.ability + Z95 * skills.sd,
        "expected_score": skills.expected,
    }
    gains = _table("skill", dict(zip(named.skills, skills.gains, strict=True)))
    gains = gains.with_columns(responses=np.bincount(named.log.tag_skill))
    return {
        "skills": gains.sort("responses", descending=True, maintain_order=True),
        "mastery": pl.DataFrame(mastery),
    }
