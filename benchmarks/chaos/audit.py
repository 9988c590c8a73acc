"""Holds what the store, the topics and the webhook came to hold against the ledger of what was sent."""

import json
from base64 import b64decode
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import msgspec
from confluent_kafka import OFFSET_BEGINNING, KafkaError, Message, TopicPartition

from benchmarks.chaos.corrections import CORRECT_HISTORY, SCALE
from benchmarks.chaos.stack import ALERTS, DECISIONS, PARTITIONS, PATIENCE, REJECTED, ChaosError, Stack
from benchmarks.chaos.traffic import Ledger
from ogive.state.scale.banking import as_bank
from ogive.state.subject.heads import heads_in
from ogive.state.subjects import names_of
from ogive.streams import Client, RefusedError


class Audit(NamedTuple):
    errors: dict[str, int]  # by what was checked; all are 0 if nothing went wrong
    alerts: int
    repeated_decisions: int
    decided_at: list[list[float]]  # for each partition, when the broker took each batch of decisions


class _Decision(msgspec.Struct, gc=False):
    scale: str
    subject: str
    sequence: int


def audit(stack: Stack, ledger: Ledger) -> Audit:
    stack.wait_until_settled()
    alerts = [json.loads(value) for key in stack.keys("alerts") for value in stack.store.hvals(key)]
    stack.wait_until_settled()  # an alert on an item may have been raised since

    sequences, decided_at, count = _decisions(stack)
    published = [json.loads(record.value()) for record in _records(stack, ALERTS)]
    regressed = {alert["name"] for alert in published if alert["change"] < 0}
    rejected = {b64decode(json.loads(record.value())["original"]) for record in _records(stack, REJECTED)}
    responses = _responses_in_records(stack)
    errors = {
        "responses lost from subjects' records": (ledger.responses - responses).total(),
        "responses counted twice in subjects' records": (responses - ledger.responses).total(),
        **_errors_in_scales(stack, ledger),
        **_errors_in_corrections(stack, ledger),
        "decisions missing": sum(
            len(set(range(1, sent + 1)) - sequences[names]) for names, sent in ledger.responses.items()
        ),
        "collapses with no alert": len(ledger.collapsed - regressed),
        "alerts missing from the topic": len(_states(alerts) - _states(published)),
        "alerts missing from the webhook": len(_states(alerts) - _states(stack.hooked)),
        "rejections missing": len(ledger.poison - rejected),
        "responses wrongly rejected": len(rejected - ledger.poison),
    }
    return Audit(errors, len(alerts), count - sum(map(len, sequences.values())), decided_at)


def _responses_in_records(stack: Stack) -> Counter[tuple[str, str]]:
    counts = Counter[tuple[str, str]]()
    for records in map(stack.store.hgetall, stack.keys("subjects")):
        sequences = heads_in(records.values())["sequence"].tolist()
        counts.update(dict(zip(map(names_of, records), sequences, strict=True)))
    return Counter({names: count for names, count in counts.items() if names[0] != SCALE})


def _errors_in_scales(stack: Stack, ledger: Ledger) -> dict[str, int]:
    """Each scale's merged totals: its responses, its subjects, and the responses to each of its items."""
    sent, merged = Counter[tuple[str, ...]](ledger.items), Counter[tuple[str, ...]]()
    for (name, _), count in ledger.responses.items():
        sent.update({(name, "responses"): count, (name, "subjects"): 1})
    for _ in ledger.pupils:
        sent.update({(SCALE, "responses"): len(CORRECT_HISTORY), (SCALE, "subjects"): 1})
        sent.update((SCALE, item) for item, _ in CORRECT_HISTORY)
    for name, scale in stack.scales().items():
        merged[name, "responses"] = scale.responses
        merged[name, "subjects"] = int(scale.population["subjects"].sum())
        bank, columns = as_bank(scale)
        merged.update(
            {(name, item): int(n) for item, n in zip(bank.items, columns["responses"], strict=True)}
        )
    return {
        "counts lost from the scales' totals": (sent - merged).total(),
        "counts too many in the scales' totals": (merged - sent).total(),
    }


def _errors_in_corrections(stack: Stack, ledger: Ledger) -> dict[str, int]:
    with Client(stack.workers[0].url, timeout=PATIENCE) as client:
        recorded = Counter({scale: len(client.corrections(scale)) for scale in ledger.corrections})
        wrong = sum(not _is_corrected(client, pupil) for pupil in ledger.pupils)
    return {
        "corrections lost": (ledger.corrections - recorded).total(),
        "corrections made twice": (recorded - ledger.corrections).total(),
        "corrected histories that are wrong": wrong,
    }


def _is_corrected(client: Client, pupil: str) -> bool:
    try:
        history = [(each.item, each.score) for each in client.responses(pupil, SCALE).responses]
    except RefusedError:
        return False
    return history == CORRECT_HISTORY and client.subject(pupil, SCALE).responses == len(history)


def _decisions(stack: Stack) -> tuple[dict[tuple[str, str], set[int]], list[list[float]], int]:
    sequences, stamps, count = defaultdict(set), [set[float]() for _ in range(PARTITIONS)], 0
    decode = msgspec.json.Decoder(_Decision).decode
    for record in _records(stack, DECISIONS):
        decision = decode(record.value())
        sequences[decision.scale, decision.subject].add(decision.sequence)
        stamps[record.partition()].add(record.timestamp()[1] / 1000)
        count += 1
    return sequences, list(map(sorted, stamps)), count


def _states(alerts: list[dict[str, Any]]) -> set[tuple[str, str, str]]:
    return {(alert["id"], alert["status"], alert["severity"]) for alert in alerts}


def _records(stack: Stack, topic: str) -> Iterator[Message]:
    unfinished = set(range(PARTITIONS))
    with closing(stack.consumer()) as consumer:
        consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unfinished])
        while unfinished:
            if (record := consumer.poll(PATIENCE)) is None:
                raise ChaosError(f"{topic} could not be read to its end")
            if not (error := record.error()):
                yield record
            elif error.code() == KafkaError._PARTITION_EOF:
                unfinished.discard(record.partition())
