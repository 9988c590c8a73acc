"""What a fit of learning says, in plain words."""

from ogive.models.learning.change import PrePostChanges
from ogive.models.learning.effects import EffectEstimate
from ogive.models.learning.rules import RuleComparison

from .reading import NamedLog

_MEANINGS = {
    "gain": "lasting gain from a response with feedback",
    "skill_gain": "the gain in the skill practised, beyond that in other skills",
    "repeat_gain": "further gain on an item at its first repeat",
    "within_session": "change from one response to the next, lasting or not",
    "position": "fatigue or in-context gain by the end of a median session",
    "drift": "change between sessions, per {unit}",
    "drift_spread": "standard deviation of that drift between subjects",
    "wander": "standard deviation of chance change in one {unit}",
    "form": "standard deviation of a good or bad session",
    "step": "the learning rule's (first) step size",
    "momentum": "share of a step that carries over to the next",
    "change": "pre-post change of the population",
}
_RIVALS = {
    "practice": "the gain from practice",
    "position": "fatigue or in-context gain",
    "drift": "drift between sessions",
    "difficulty": "the difficulty of items that come in a fixed order",
}
_IF_CLEAR = {
    "repeat_gain": "Meeting an item a second time added a further {} on that item.",
    "position": "Fatigue or in-context gain, which ends with the session, came to {} over a median session.",
}
_CLEAR = 0.9


def meaning(effect: str, unit: str) -> str:
    return _MEANINGS[effect].format(unit=unit)


def findings(
    named: NamedLog,
    comparison: RuleComparison,
    found: dict[str, EffectEstimate],
    change: PrePostChanges | None,
) -> list[str]:
    said = []
    if "gain" not in found:
        said.append("No response had feedback, so there is no practice to measure.")
    elif (gain := found["gain"]).is_measured:
        verb = _verb_for(gain)
        where = " in the skill practised" if "skill_gain" in found else ""
        said.append(
            f"Practice {verb} ability{where}: {_figure(gain)} per response with feedback, on average."
        )
    else:
        said.append(_unmeasured("the lasting gain from practice", gain))
        if "within_session" in found and (within := found["within_session"]).is_measured:
            said.append(f"Within sessions, lasting or not, ability moved by {_figure(within)} per response.")
    said += [
        sentence.format(_figure(found[name]))
        for name, sentence in _IF_CLEAR.items()
        if name in found and found[name].low * found[name].high > 0
    ]
    if "drift" not in found:
        cause = (
            "there are no times or breaks" if named.unit == "break" else "nobody has a break between sessions"
        )
        said.append(f"Drift cannot be measured: {cause}.")
    elif found["drift"].is_measured:
        said.append(f"Between sessions, ability moved by {_figure(found['drift'])} per {named.unit}.")
    else:
        said.append(_unmeasured("drift", found["drift"]))
    if change and change.population.is_measured:
        span = "first session to the last" if change.by_session else "first third of responses to the last"
        verb = "leaves out" if change.net_of_position else "includes"
        position = f" That {verb} any fatigue or in-context gain."
        said.append(f"From the {span}, ability changed by {_figure(change.population)}.{position}")
    elif change:
        said.append(_unmeasured("the pre-post change", change.population))
    if "gain" in found and found["gain"].is_measured:
        said.append(_about_rules(comparison))
    if comparison.log.teaches.all():
        said.append(
            "There are no probes (`feedback` false). So a gain may come from time on task alone,"
            " and a rule's steps look like chance differences between subjects:"
            " do not rely on the ranking of rules."
        )
    return said


def _verb_for(gain: EffectEstimate) -> str:
    if gain.low > 0:
        return "raised"
    if gain.high < 0:
        return "lowered"
    return "did not clearly change"


def _figure(found: EffectEstimate) -> str:
    return f"{found.value:+.3g} logits (95% interval {found.low:+.3g} to {found.high:+.3g})"


def _unmeasured(what: str, found: EffectEstimate) -> str:
    rivals = [_RIVALS[name] for name in found.rivals if name in _RIVALS]
    if not rivals:
        return f"The log holds too little to measure {what}."
    remedy = (
        "A bank, or items met at different stages, would separate them."
        if "difficulty" in found.rivals
        else "Probes, or sessions and breaks of different lengths, would separate them."
    )
    return f"The log cannot separate {what} from {' or from '.join(rivals)}. {remedy}"


def _about_rules(comparison: RuleComparison) -> str:
    (best, chance), (second, _), *_ = comparison.probabilities.items()
    caveat = "" if chance >= _CLEAR else f", but the log does not clearly tell it from `{second}`"
    return f"The rule `{best}` fits best, with probability {chance:.2f}{caveat}."
