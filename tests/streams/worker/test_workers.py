"""What two workers must achieve together: one exposure cap, and one set of metrics."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import urllib3

from deploy.services import prometheus
from ogive.streams import Response
from ogive.streams.worker.metrics import MAX_SCALE_LABELS, OTHER_SCALES
from tests.streams.harness import DIFFICULTIES, PATIENCE, answers, collapse, eventually, spell, until


def test_an_exposure_cap_holds_across_workers(service):
    workers, tests, cap = service.start_two(bank=service.bank, defaults__exposure_cap=0.25), 600, 0.25
    random, served = np.random.default_rng(0), Counter()
    abilities = {f"s{number}": random.normal() for number in range(tests)}

    def sit(worker, subjects):
        items = {subject: worker.client.next(subject).next_item for subject in subjects}
        for _ in range(5):
            yield from items.values()
            gaps = {
                subject: abilities[subject] - DIFFICULTIES[int(item[1:])] for subject, item in items.items()
            }
            given = [Response(each, int(random.logistic() < 1.2 * gaps[each]), items[each]) for each in items]
            items = {each.subject: each.next_item for each in worker.client.send_many(given)}

    subjects = list(abilities)
    with ThreadPoolExecutor(2) as pool:
        sittings = [sit(workers[n // 50 % 2], subjects[n : n + 50]) for n in range(0, tests, 50)]
        served = sum(pool.map(Counter, sittings), served)
    assert all(each.metric("ogive_responses_total") > tests for each in workers)
    assert served.total() == 5 * tests
    # Without the cap one item would open every test. Tests under way may each add one past it.
    assert cap * 0.8 < max(served.values()) / tests <= cap * 1.05


def test_prometheus_sums_two_workers_and_scale_labels_are_bounded(service, tmp_path):
    workers = service.start_two()
    with prometheus(tmp_path, [each.url for each in workers]) as url:

        def values(query):
            reply = urllib3.request("GET", f"{url}/api/v1/query", fields={"query": query}, timeout=PATIENCE)
            return [float(each["value"][1]) for each in reply.json()["data"]["result"]]

        until(lambda: values("sum(up)") == [2])
        events = [*answers(10), *collapse("fell"), *spell("rose", 0.2), *spell("rose", 0.85)]
        events += [{"subject": "s0", "error": "timeout"}, *[{"subject": "s0", "score": 1, "id": "x"}] * 2]
        service.send([*events, {"subject": "s0", "score": 9}])
        for query, expected in {
            'sum(ogive_responses_total{scale="default"})': len(events) - 1,
            "sum(ogive_errors_total)": 1,
            "sum(ogive_duplicates_total)": 1,
            'sum(ogive_rejected_total{cause="out_of_range"})': 1,
            "sum(ogive_decision_latency_seconds_count)": len(events) + 1,
            'sum(ogive_alerts_total{kind="regression"})': 1,
            'sum(ogive_alerts_firing{kind="regression"})': 1,
            "sum(ogive_subjects)": 42,
            "count(ogive_consumer_lag == 0)": 4,
        }.items():
            eventually(partial(values, query), [expected])

        service.send([{"subject": "s0", "score": 1, "judge": "j", "tutor": "t"}])
        until(lambda: values("sum(ogive_solved_responses)") == [1])

        service.send(
            [{"subject": "s0", "score": 1, "scale": f'"{n}"\n'} for n in range(3 * MAX_SCALE_LABELS)]
        )
        until(lambda: values("sum(ogive_responses_total)") == [len(events) + 3 * MAX_SCALE_LABELS])
        # A scrape that takes over a second leaves nothing until the next.
        until(lambda: values(f'ogive_responses_total{{scale="{OTHER_SCALES}"}}'))
        labels = 'count by (instance) (count by (instance, scale) ({__name__=~"ogive_.*", scale!=""}))'
        eventually(lambda: values(f"max({labels}) and count({labels}) == 2"), [MAX_SCALE_LABELS + 1])
