"""Idle subjects expire, if that is configured."""

import asyncio
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import numpy as np

from ogive.schema.settings import load_settings
from ogive.state.subject.heads import heads_in
from ogive.state.subjects import subject_field
from ogive.streams import Response
from ogive.streams.tasks.expiry import expire_idle_subjects
from tests.streams.harness import answers, collapse, until


def age(service, scale, subjects, days):
    """Moves the last arrivals of subjects into the past, in the file of a service that has stopped."""
    with closing(sqlite3.connect(service.settings["data"] / "ogive.sqlite")) as file, file:
        for subject in subjects:
            place, field = "WHERE kind = 'subjects' AND field = ?", subject_field(scale, subject)
            (value,) = file.execute(f"SELECT value FROM entries {place}", [field]).fetchone()
            before = heads_in([value]).tobytes()
            head = np.frombuffer(bytearray(before), heads_in([]).dtype)
            head["arrival"] -= days * 86_400
            file.execute(
                f"UPDATE entries SET value = ? {place}", [value.replace(before, head.tobytes()), field]
            )


def status_of(worker, subject, scale="default"):
    return worker.request("GET", f"/v1/scales/{scale}/subjects/{subject}").status


def test_only_subjects_that_have_been_idle_for_long_enough_expire(embedded):
    worker = embedded.start()
    # Their `time` is years ago. What counts is when they arrived.
    events = [*answers(1, subjects=1200), *collapse("Zebulon")]
    events += [{"subject": "rival", "opponent": "s0", "score": 1, "scale": "arena"}]
    events += [{"subject": "s0", "opponent": "rival", "score": 1, "scale": "arena"}]
    worker.client.send_many(Response(**event) for event in events)
    assert worker.client.alerts("default")
    worker.stop()
    age(embedded, "default", ["Zebulon", *(f"s{n}" for n in range(0, 1200, 2))], 31)
    age(embedded, "default", ["s1"], 29)
    age(embedded, "arena", ["rival"], 31)

    worker = embedded.start(expire_after_days=30)
    until(
        lambda: {s.labels["scale"]: s.value for s in worker.samples("ogive_subjects")}.get("default") == 600
    )
    assert [status_of(worker, name) for name in ("s0", "s1", "s998", "s999")] == [404, 200, 404, 200]
    assert status_of(worker, "s0", "arena") == status_of(worker, "rival", "arena") == 200
    assert worker.client.alerts("default") == []
    until(lambda: b"Zebulon" not in embedded.stored() + worker.request("GET", "/metrics").data)


def test_subjects_expire_on_every_partition(service):
    worker, names = service.start(expire_after_days=1e-5), [f"Zebulon{n}" for n in range(40)]
    worker.client.send_many(Response(name, 1, judge="gpt") for name in names)
    until(lambda: all(status_of(worker, name) == 404 for name in names))
    assert worker.client.leaderboard() == []
    until(lambda: b"Zebulon" not in service.stored() + worker.request("GET", "/metrics").data)


def test_by_default_the_store_is_not_even_read():
    worker = SimpleNamespace(settings=load_settings(), partitions={0: None})
    assert asyncio.run(expire_idle_subjects(worker)) > 0
