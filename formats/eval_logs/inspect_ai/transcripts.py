"""Which models a scorer called. Where its own code names its grader, only the transcripts tell."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from msgspec import Struct


class _Event(Struct):
    event: str = ""
    action: Any = None
    type: Any = None
    name: Any = None
    model: Any = None


class Transcript(Struct):
    """The events of one sample."""

    events: list[_Event] = []


def models_called(transcripts: Iterable[Transcript]) -> dict[str, set[str]]:
    """By scorer. Scorers run one after another, each in a span, which older versions call a step."""
    called = defaultdict(set)
    for transcript in transcripts:
        scorer = None
        depth = 0  # of the spans that are open in that scorer, with its own
        for event in transcript.events:
            action = event.action if event.event == "step" else event.event.removeprefix("span_")
            if action == "begin" and (depth or event.type == "scorer"):
                scorer = scorer if depth else event.name
                depth += 1
            elif action == "end" and depth:
                depth -= 1
            elif action == "model" and depth:
                called[str(scorer)].add(str(event.model))
    return dict(called)
