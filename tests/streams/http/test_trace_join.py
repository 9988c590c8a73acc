"""Spans and evaluations in any order, any batches and with any retries leave each evaluation counted once."""

import asyncio
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from ogive.formats.telemetry.attributes import FieldFinder
from ogive.formats.telemetry.evaluations import Evaluation, Span
from ogive.schema.evaluation_settings import EvaluationSettings
from ogive.state.stores.sqlite import SqliteStore
from ogive.streams.http.trace_join import Scored, TraceJoin

RESOURCE = {"service.name": "helpdesk"}


def span(name, parent, attributes):
    return Span(trace_id="t", span_id=name, parent_id=parent, attributes=attributes, resource=RESOURCE)


def evaluation(name, **target):
    return Scored(Evaluation(id=name, name="qa", resource=RESOURCE, **target), {"score": 1})


RECORDS = [
    span("root", "", {"session.id": "c7"}),
    span("draft", "root", {"llm.model_name": "small"}),
    span("final", "root", {"llm.model_name": "large"}),
    Span(trace_id="u", span_id="other", response_id="reply-1", attributes={"llm.model_name": "tiny"}),
    evaluation("of the draft", trace_id="t", span_id="draft"),
    evaluation("of the root", trace_id="t", span_id="root"),
    evaluation("of a reply", response_id="reply-1"),
    evaluation("from another trace", trace_id="t", span_id="final", response_id="reply-1"),
    evaluation("of a lost span", trace_id="t", span_id="lost"),
]


def standing(sent):
    """The responses that stand, by the rule that a higher revision replaces and a lower one does not."""
    latest = {}
    for response in sent:
        key = response["subject"], response["id"]
        if key not in latest or response["revision"] > latest[key]["revision"]:
            latest[key] = response
    return {(*key, response.get("session")) for key, response in latest.items() if not response.get("void")}


@settings(max_examples=60)
@given(
    st.permutations(RECORDS),
    st.lists(st.sampled_from(["add", "send", "fail", "race"]), min_size=9, max_size=9),
)
def test_the_order_of_arrival_does_not_matter(records, moves):
    async def deliver(store):
        join = TraceJoin(store, FieldFinder(EvaluationSettings()), seconds=3600)

        def request(batch):
            evaluations = [each for each in batch if isinstance(each, Scored)]
            return join.responses(evaluations, [each for each in batch if isinstance(each, Span)])

        sent, batch, together = [], [], []
        for record, move in zip(records, moves, strict=True):
            batch.append(record)
            if move == "send":
                sent += await request(batch)
            elif move == "fail":  # after the notes were written, and before anything was sent
                await request(batch)
            if move != "add":
                together.append(batch)
                batch = []
        for responses in await asyncio.gather(*map(request, [*together, batch])):
            sent += responses
        await store.close()
        return sent

    with tempfile.TemporaryDirectory() as folder:
        sent = asyncio.run(deliver(SqliteStore(Path(folder, "store"))))
    assert (
        standing(sent)
        == standing(sent[::-1])
        == {
            ("small", "of the draft", "c7"),
            ("helpdesk", "of the root", "c7"),
            ("tiny", "of a reply", None),
            ("tiny", "from another trace", None),
            ("helpdesk", "of a lost span", None),
        }
    )
