"""Each kind of fault once, under load, and then proof that the audit would have seen an error."""

import copy

import pytest
from kafka import KafkaAdminClient, TopicPartition

from benchmarks.chaos.__main__ import longest_silence
from benchmarks.chaos.audit import audit
from benchmarks.chaos.run import SHORT, run
from benchmarks.chaos.stack import ALERTS, DECISIONS, PARTITIONS, REJECTED, Stack


@pytest.fixture(scope="module")
def aftermath(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("chaos")) as stack:
        ledger, seen = run(stack, SHORT, seed=1)
        yield stack, ledger, seen, audit(stack, ledger)


def errors_in(found):
    return {name: count for name, count in found.errors.items() if count}


def test_nothing_is_lost_counted_twice_or_missing(aftermath):
    _, ledger, _, found = aftermath
    assert errors_in(found) == {}
    assert set(ledger.routes) == {"murmur2", "java", "crc32", "unkeyed", "http"}
    assert ledger.poison and ledger.collapsed and ledger.pupils and found.alerts


def test_no_worker_is_ready_without_a_store_to_write_to(aftermath):
    _, _, seen, _ = aftermath
    assert +seen.ready_without_store == {False: 4 * SHORT.workers}


def test_the_audit_finds_each_kind_of_harm(aftermath):
    stack, ledger, _, _ = aftermath
    ledger = copy.deepcopy(ledger)
    ledger.note({"scale": "learners", "subject": "unsent", "item": "unasked"}, "murmur2")
    ledger.poison.pop()
    ledger.pupils[0] = "unsent"
    ledger.corrections.update({"learners": 1, "corrected": -1})
    assert errors_in(audit(stack, ledger)) == {
        "responses lost from subjects' records": 1,
        "counts lost from the scales' totals": 3,  # a response, a subject and an item
        "corrections lost": 1,
        "corrections made twice": 1,
        "corrected histories that are wrong": 1,
        "decisions missing": 1,
        "responses wrongly rejected": 1,
    }

    # A store that has counted its responses and forgotten its offset, and outputs that are gone.
    stack.store.hset(stack.keys("progress")[1], mapping={"offset": 0, "epoch": 0})
    stack.wait_until_settled()
    stack.hooked.clear()
    topics = DECISIONS, ALERTS, REJECTED
    with KafkaAdminClient(bootstrap_servers=stack.kafka) as admin:
        admin.delete_records({TopicPartition(name, n): -1 for name in topics for n in range(PARTITIONS)})
    assert set(errors_in(audit(stack, ledger))) >= {
        "responses counted twice in subjects' records",
        "counts too many in the scales' totals",
        "collapses with no alert",
        "alerts missing from the topic",
        "alerts missing from the webhook",
        "rejections missing",
    }


def test_a_silence_counts_from_the_fault_until_it_ends():
    steady, broken = [float(second) for second in range(30)], [0.0, 9.0, 10.5, 22.0, 29.0]
    assert longest_silence([steady], since=10, until=20) == 1
    assert longest_silence([steady, broken], since=10, until=20) == 11.5
    assert longest_silence([steady, broken], since=12, until=20) == 10
