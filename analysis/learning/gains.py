"""Tells learning from drift in a log, and gives the results as tables."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ogive.analysis.whole_tables import Source, table_of
from ogive.models.bank import Bank
from ogive.models.learning.change import PrePostChanges, changes
from ogive.models.learning.effects import EffectEstimate, Effects
from ogive.models.learning.rules import RuleComparison, compare_rules
from ogive.models.learning.skills import skills_of
from ogive.models.likelihood import Z95

from .reading import NamedLog, read_log
from .wording import findings, meaning

_CURVE_POINTS = 30
_INTERVAL = dict.fromkeys(("value", "low", "high"), pl.Float64)


@dataclass(frozen=True, eq=False)
class Learning:
    """What `learning` found. Effects are in logits, and are NaN where the log cannot measure them.

    Attributes:
        findings: The results, in sentences.
        rule: The learning rule that fits best: "none", "steady", "gradient", "bayesian" or "momentum".
        effects: Each effect by name, with its `value` and the 95% interval `low` to `high`.
        tables: "effects", "rules" and "curves"; and where the log allows, "feedback", "groups", "changes",
            "skills" and "mastery".
        notes: What was left out, and which fits are approximate.

    >>> import polars as pl
    >>> from ogive.streams.learning import learning
    >>> table = pl.DataFrame({"subject": [*"aabbcc"], "item": ["q1", "q2"] * 3, "score": [1, 0, 1, 1, 0, 0]})
    >>> found = learning(table.with_columns(feedback=False))
    >>> found.rule, found.findings[0]
    ('none', 'No response had feedback, so there is no practice to measure.')
    """

    findings: list[str]
    rule: str
    effects: dict[str, EffectEstimate]
    tables: dict[str, pl.DataFrame]
    notes: list[str]


def learning(
    source: Source, bank: Bank | None = None, *, scale: str | None = None, session_gap_minutes: float = 60
) -> Learning:
    """Tells the gain from practice apart from drift between sessions, and compares the learning rules.

    Args:
        source: Response files, or a table. Rows with `feedback` false are probes, which teach nothing.
        bank: Calibrated items. The difficulties of all others are fitted.
        scale: Which scale to use, if the responses have several.
        session_gap_minutes: A longer pause starts a new session, in rows that name none.

    Returns:
        The effects with their intervals, the best rule, and tables.

    Raises:
        ValueError: The input is invalid, the gap is not above 0, or there are over 3,000 skills.

    >>> import numpy as np
    >>> import polars as pl
    >>> from ogive.streams import Bank
    >>> from ogive.streams.learning import learning
    >>> subject, attempt = np.divmod(np.arange(600), 20)
    >>> right = np.random.default_rng(0).logistic(size=600) < 0.2 * attempt - 2
    >>> table = pl.DataFrame({"subject": subject, "item": attempt, "score": right})
    >>> bank = Bank.of([str(item) for item in range(20)], b=0)
    >>> round(learning(table, bank).effects["within_session"].value, 1)
    0.2
    """
    named, comparison = fit_rules(source, bank, scale, session_gap_minutes)
    effects = Effects(comparison)
    change = changes(comparison, named.group)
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
        f"the fit of `{rule}` did not settle" for rule, fit in comparison.fits.items() if not fit.converged
    ]
    if not comparison.items_converged:
        notes.append("the difficulties of the items did not settle, so the effects are approximate")
    return Learning(findings(named, comparison, found, change), comparison.winner, found, tables, notes)


def fit_rules(
    source: Source, bank: Bank | None, scale: str | None, session_gap_minutes: float
) -> tuple[NamedLog, RuleComparison]:
    named = read_log(table_of(source), bank, scale, session_gap_minutes)
    return named, compare_rules(named.log)


def _estimates(comparison: RuleComparison, effects: Effects) -> dict[str, EffectEstimate]:
    found = {}
    free = comparison.fit.problem.free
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
        found |= {"drift_spread": effects.spread("rate"), "wander": effects.spread("process_variance")}
    if "session_variance" in free:
        found["form"] = effects.spread("session_variance")
    return found | {name: effects.dynamics(name) for name in ("step", "momentum") if name in free}


def _table(key: str, estimates: dict[str, EffectEstimate]) -> pl.DataFrame:
    rows = [(name, *each[:3]) for name, each in estimates.items()]
    return pl.DataFrame(rows, schema={key: pl.String, **_INTERVAL}, orient="row")


def _curves(comparison: RuleComparison, effects: Effects) -> pl.DataFrame:
    log = comparison.log
    rows = []
    practised = log.by_skill if log.skills > 1 else log.by_subject
    curves = {"practice": (effects.practice, practised.run), "position": (effects.position, log.session)}
    for name, (at, runs) in curves.items():
        if name in comparison.design.effects:
            counts = np.unique(np.linspace(0, np.quantile(np.bincount(runs), 0.75), _CURVE_POINTS).round())
            rows += [(name, count, *at(count)[:3]) for count in map(int, counts)]
    return pl.DataFrame(rows, schema={"curve": pl.String, "responses": pl.Int64, **_INTERVAL}, orient="row")


def _change_tables(named: NamedLog, change: PrePostChanges) -> dict[str, pl.DataFrame]:
    columns = {
        "subject": named.subjects.gather(change.subjects),
        "responses_before": change.responses[:, 0],
        "responses_after": change.responses[:, 1],
        "before": change.before,
        "change": change.change,
        "low": change.change - change.half_width,
        "high": change.change + change.half_width,
    }
    groups = {named.groups[at]: each for at, each in change.groups.items()}
    return {"changes": pl.DataFrame(columns)} | ({"groups": _table("group", groups)} if groups else {})


def _skill_tables(named: NamedLog, comparison: RuleComparison) -> dict[str, pl.DataFrame]:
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
