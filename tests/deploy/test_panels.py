"""Every query of every dashboard, on a Prometheus that scraped two workers while they took a known load."""

import json
import math
import time
from collections import Counter
from statistics import fmean
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx

from deploy.services import prometheus
from deploy.stack import RULES
from ogive.streams.tasks.watchlist import FEW_SUBJECTS
from tests.deploy import load
from tests.deploy.load import EVALS, GRADED, JUDGE, LESSONS, MODEL, SCHOOL, TRAINING, WATCHED
from tests.deploy.test_grafana import DASHBOARDS
from tests.deploy.viewer import WINDOW, Viewer, queries_of
from tests.streams.harness import PATIENCE, Service, answers, eventually, until
from tests.streams.tasks.test_joint_solve import ABILITIES, HARSHER, gauge, post, settle

SENT = load.responses()
FAILED, REPEATED, REJECTED, UNKEYED = 30, 20, 10, 40
KINDS = ("regression", "improvement", "drift")


@pytest.fixture(scope="module")
def up(tmp_path_factory, kafka_hosts, redis_url):
    folder = tmp_path_factory.mktemp("panels")
    scales = {SCHOOL: {"watch": [*WATCHED, "never seen"]}, EVALS: {}, "private": {"watch": []}}
    with Service(folder, kafka_hosts, redis_url, scales=json.dumps(scales)) as service:
        workers = service.start_two(bank=service.bank)
        targets, rules = [each.url for each in workers], {"rule_files": [str(RULES)]}
        viewer = Viewer(service.enter_context(prometheus(folder, targets, config=rules)), workers[1])
        eventually(lambda: viewer.show(queries_of(DASHBOARDS["service-health"])["Workers up"]), {"now": 2})

        # A model's series begin with its first response, and a rate counts what comes after that.
        firsts = [next(event for event in SENT if event["subject"] == name) for name in (MODEL, "steady")]
        service.send(firsts)
        scraped = {"expr": f'ogive_subject_responses_total{{scale="{EVALS}"}}', "legendFormat": "{{subject}}"}
        eventually(lambda: viewer.show([scraped]), {MODEL: 1, "steady": 1})
        service.send(event for event in SENT if not any(event is first for first in firsts))
        service.send([{"subject": "s0", "score": 9}] * REJECTED)
        until(lambda: sum(each.metric("ogive_responses_total") for each in workers) == len(SENT))
        later = {"subject": "steady", "scale": EVALS, "step": 300, "version": "v2"}
        post(workers[0], [later | {"error": "timeout"}] * FAILED)
        post(workers[0], [later | {"score": 1, "id": "once"}] * (1 + REPEATED))
        strays = [{"subject": f"u{number}", "score": 1, "scale": "private"} for number in range(UNKEYED)]
        service.kafka.send_encoded(("one key", json.dumps(each).encode()) for each in strays)
        until(lambda: sum(each.metric("ogive_subjects") for each in workers) == 62 + 2 + 4 + 80 + UNKEYED)
        for scale in GRADED, LESSONS, TRAINING:
            settle(workers, count(scale), scale)
        yield SimpleNamespace(service=service, workers=workers, client=workers[0].client, viewer=viewer)


def count(scale):
    return sum(event["scale"] == scale for event in SENT)


def near(value, within=0.01):
    return approx(value, abs=within)


def between(low, high):
    return approx((low + high) / 2, abs=(high - low) / 2)


def rate_of(events):
    """Prometheus stretches a rate over the moment since the last scrape."""
    return approx(events / WINDOW, rel=0.15)


def band(points, position):
    return [
        {position: each.time, "estimate": each.mean}
        | {"low": near(each.mean - 1.96 * each.sd), "high": near(each.mean + 1.96 * each.sd)}
        for each in points
    ]


def history(title, owner, points):
    by_time = owner.axis == "time"
    assert len(points) > 1
    return {
        f"{title} by event time": band(points, "time") if by_time else [],
        f"{title} by step": [] if by_time else band(points, "step"),
    }


def interval(title, estimate):
    return {title: estimate.value, f"{title} low": estimate.low, f"{title} high": estimate.high}


def marks(alerts):
    kinds = Counter(alert.kind for alert in alerts)
    return {
        **{
            f"Marks: {kind.capitalize()}": {f"Ogive alert: {kind}": kinds[kind]} if kinds[kind] else {}
            for kind in KINDS
        },
        "Choice: scale": sorted([SCHOOL, EVALS, GRADED, LESSONS, TRAINING, "private"]),
    }


def marks_of_both_clocks(alerts):
    dated = [{"time": each.time, "text": each.kind, "tags": each.name} for each in alerts if each.time]
    return marks(alerts) | {"Marks: Alerts by event time": dated}


def alert_rows(alerts):
    fields = "name", "kind", "severity", "version", "points", "message"
    return [
        {"Raised": each.time} | {name.capitalize(): getattr(each, name) for name in fields} for each in alerts
    ]


def watch_list(client, noun, scale, watched, subject):
    summaries = {name: client.subject(name, scale) for name in watched}
    own, trajectory, alerts = summaries[subject], client.trajectory(subject, scale), client.alerts(scale)
    ends = {"high": near(own.theta + 1.96 * own.se), "low": near(own.theta - 1.96 * own.se)}
    return {
        "Choice: subject": sorted(watched),
        f"Watched {noun}s": {name: near(each.theta) for name, each in summaries.items()},
        "$subject: ability": {"estimate": near(own.theta), **ends},
        "$subject: skills": {skill: near(each.theta) for skill, each in own.skills.items()},
        "Alerts raised": Counter(alert.kind for alert in alerts),
        **history("$subject", trajectory, trajectory.points),
        **marks_of_both_clocks(alerts),
    }


def items_and_forecasts(workers):
    def shown(**legends):
        found = {legend: gauge(workers, f"ogive_{name}", SCHOOL) for legend, name in legends.items()}
        return {legend: near(own[None]) for legend, own in found.items() if own}

    counts = shown(**{name: f"forecasts_{name}_total" for name in ("registered", "scored", "covered")})
    scored, covered = (counts[name].expected if counts else 0 for name in ("scored", "covered"))
    return {
        "Items withheld": shown(now="items_withheld"),
        "Forecasts": counts,
        "Forecast coverage": {"now": near(covered / scored)} if scored else {},
        "Forecasts' log score": shown(mean="forecast_log_score"),
    }


def school_drift(up):
    client, names = up.client, {event["subject"] for event in SENT if event["scale"] == SCHOOL}
    summaries, alerts = [client.subject(name, SCHOOL) for name in names], client.alerts(SCHOOL)
    assert {("fell", "regression"), ("rose", "improvement")} <= {(each.name, each.kind) for each in alerts}
    thetas = [each.theta for each in summaries]
    skills = {
        skill: fmean(each.skills[skill].theta for each in summaries if skill in each.skills)
        for skill in ("sums", "fractions")
    }
    assert skills["fractions"] < skills["sums"]
    shares = {"90th": 0.9, "75th": 0.75, "median": 0.5, "25th": 0.25, "10th": 0.1}
    # The census has bins of 0.1 logits, and holds each subject as of its last response.
    spread = {
        name: between(np.quantile(thetas, share - 0.04) - 0.2, np.quantile(thetas, share + 0.04) + 0.2)
        for name, share in shares.items()
    }
    falls = [each for each in alerts if (each.role, each.status) == ("subject", "firing") and each.change < 0]
    return {
        "Subjects": {"now": len(names)},
        "Mean ability": {"now": near(fmean(thetas), 0.15)},
        "Drift": {"now": near(0, 0.15)},
        "Drift of the mean": {"drift": near(0, 0.15)},
        "Subjects' alerts": {"now": len(falls)},
        "Ability of the subjects": spread | {"mean": near(fmean(thetas), 0.15)},
        "Skills": {skill: near(mean) for skill, mean in skills.items()},
        "Items' alerts": {"now": sum((each.role, each.status) == ("item", "firing") for each in alerts)},
        **watch_list(client, "subject", SCHOOL, WATCHED, "s1"),
        **items_and_forecasts(up.workers),
    }


def evals_drift(up):
    return watch_list(up.client, "subject", EVALS, [MODEL, "steady"], MODEL)


def evals_regressions(up):
    client, firing = up.client, up.client.alerts(EVALS, "firing")
    falls = [each for each in firing if each.kind == "regression"]
    assert {(each.name, each.basis == "errors") for each in falls} == {(MODEL, False), ("steady", True)}
    versions = client.subject(MODEL, EVALS).versions
    assert versions["v2"].theta < versions["v1"].theta - 1
    return {
        "Regressions": {"now": len(falls)},
        "Critical": {"now": sum(each.severity == "critical" for each in falls)},
        "Contamination": {"now": 0},
        "Scored responses": {"now": count(EVALS) + 1},
        "Firing": alert_rows(each for each in firing if each.severity != "info"),
        "$subject: versions": [
            {"Version": name, "Ability": near(each.theta), "Responses": responses}
            | {"Low": near(each.theta - 1.96 * each.se), "High": near(each.theta + 1.96 * each.se)}
            for (name, each), responses in zip(versions.items(), (400, 200), strict=True)
        ],
        "Failed runs": {"steady": approx(FAILED / (FAILED + 600), rel=0.15), MODEL: 0},
        "Leaderboard": [],
        **watch_list(client, "model", EVALS, [MODEL, "steady"], MODEL),
    }


def graded_regressions(up):
    board = up.client.leaderboard(GRADED)
    assert [each.subject for each in board] == list(reversed(ABILITIES))
    return {
        "Leaderboard": [
            {"Group": each.group, "Rank": each.rank, "Model": each.subject, "Responses": each.responses}
            | {
                "Best rank": each.best_rank,
                "Worst rank": each.worst_rank,
                **interval("Ability", each.ability),
            }
            for each in board
        ],
        **watch_list(up.client, "model", GRADED, ABILITIES, "ant"),
    }


def judges(client, scale, chosen):
    found = {each.name: each for each in client.judges(scale)}
    biases = {
        name.replace("_", " ").capitalize(): None
        for name in ("position_bias", "length_bias", "self_preference")
    }
    sent = Counter(event["judge"] for event in SENT if event["scale"] == scale)
    return {
        "Choice: judge": sorted(sent),
        "Judges' severity": {name: near(each.severity.value) for name, each in found.items()},
        "Judges": [
            {
                "Name": name,
                "Responses": sent[name],
                "Version": None,
                "Reliability": each.reliability,
                **biases,
            }
            | {"Scale use": each.scale_use.value, **interval("Severity", each.severity)}
            for name, each in found.items()
        ],
        "Responses solved": {"now": count(scale)},
        **history("$judge: severity", found[chosen], found[chosen].trajectory),
    }


def tutors(client, scale):
    (tess,) = client.tutors(scale)
    return {
        "Choice: tutor": ["tess"],
        "Tutors' help": {"tess": near(tess.help.value)},
        "Tutors": [
            {"Name": "tess", "Responses": 320} | interval("Help", tess.help) | interval("Pace", tess.pace)
        ],
        **history("$tutor: help", tess, tess.trajectory),
    }


def graded_judges(up):
    alerts = up.client.alerts(GRADED)
    firing = [each for each in alerts if (each.role, each.status) == ("judge", "firing")]
    assert ("sour", near(HARSHER, 0.5)) in [(each.name, each.change) for each in firing]
    return {
        "Judges' alerts": {"now": len(firing)},
        "Tutors' alerts": {"now": 0},
        "Firing": alert_rows(firing),
        **judges(up.client, GRADED, "sour"),
        **marks_of_both_clocks(alerts),
    }


def latency(workers, share):
    """The buckets in which that share of all decisions ends."""
    below = Counter({0.0: 0})
    for sample in (
        each for worker in workers for each in worker.samples("ogive_decision_latency_seconds_bucket")
    ):
        below[float(sample.labels["le"])] += sample.value
    total, slack = below.pop(math.inf), (1 - share) / 5
    assert total > len(SENT)
    low = max(bound for bound, count in below.items() if count <= (share - slack) * total)
    high = min((bound for bound, count in below.items() if count >= (share + slack) * total), default=60)
    return between(low - 1e-6, high + 1e-6)


def health(up):
    instances = [each.url.removeprefix("http://") for each in up.workers]
    forwarded = sum(each.metric("ogive_forwarded_total") for each in up.workers)
    assert UNKEYED / 2 < forwarded < UNKEYED
    until(lambda: not any(each.metric("ogive_stale_posteriors") for each in up.workers))
    causes = {each.labels["cause"]: 0 for each in up.workers[0].samples("ogive_rejected_total")}

    def own(name, as_shown):
        return {at: as_shown(each.metric(name)) for at, each in zip(instances, up.workers, strict=True)}

    return {
        "Workers up": {"now": 2},
        "Partitions without a worker": {"now": 0},
        "Responses waiting": {"now": 0},
        "Rules firing": {"now": 0},
        "Responses a second on $scale": {
            "responses": rate_of(count(EVALS) + FAILED + 1),
            "errors": rate_of(FAILED),
            "duplicates": rate_of(REPEATED),
        },
        "Decision latency": {"median": latency(up.workers, 0.5), "99th": latency(up.workers, 0.99)},
        "Rejected a second": causes | {"out_of_range": rate_of(REJECTED)},
        "Forwarded a second": {"forwarded": rate_of(forwarded)},
        "Lag by partition": dict.fromkeys("0123", 0),
        "Trajectories": {
            "stale": 0,
            "computed a second": rate_of(sum(each.metric("ogive_posteriors_total") for each in up.workers)),
        },
        "Alert delivery": {
            "waiting for the webhook": 0,
            "failures a second: webhook": 0,
            "failures a second: alertmanager": 0,
        },
        "Partitions": dict.fromkeys(instances, 2),
        "Partitions given up a second": dict.fromkeys(instances, 0),
        "Cores": own(
            "process_cpu_seconds_total", lambda seconds: between(1e-9, (seconds + PATIENCE) / WINDOW)
        ),
        "Memory": own("process_resident_memory_bytes", lambda size: approx(size, rel=0.3)),
        **marks(up.client.alerts(EVALS)),
    }


VIEWS = {
    "ability-drift": [
        (school_drift, {"scale": SCHOOL, "subject": "s1"}),
        (evals_drift, {"scale": EVALS, "subject": MODEL}),
    ],
    "model-regressions": [
        (evals_regressions, {"scale": EVALS, "subject": MODEL}),
        (graded_regressions, {"scale": GRADED, "subject": "ant"}),
    ],
    "judges-and-tutors": [
        (graded_judges, {"scale": GRADED, "judge": "sour", "tutor": ""}),
        (lambda up: tutors(up.client, LESSONS), {"scale": LESSONS, "judge": "", "tutor": "tess"}),
        (
            lambda up: judges(up.client, TRAINING, JUDGE) | tutors(up.client, TRAINING),
            {"scale": TRAINING, "judge": JUDGE, "tutor": "tess"},
        ),
    ],
    "service-health": [(health, {"scale": EVALS})],
}


@pytest.mark.parametrize("dashboard", DASHBOARDS)
def test_every_query_returns_what_was_sent(up, dashboard):
    queries, checked = queries_of(DASHBOARDS[dashboard]), set()
    for expectations, variables in VIEWS[dashboard]:
        deadline = time.monotonic() + PATIENCE
        while True:  # both sides are read again, since a refit may still move the service's own figures
            expected = expectations(up)
            shown = {name: up.viewer.show(queries[name], **variables) for name in expected}
            if shown == expected or time.monotonic() > deadline:
                break
            time.sleep(2)
        for name in expected:
            assert shown[name] == expected[name], (name, variables)
        checked |= expected.keys()
    assert checked == queries.keys()


def test_a_scale_that_is_not_reported_shows_no_count_of_alerts(up):
    regressions = queries_of(DASHBOARDS["model-regressions"])["Regressions"]
    assert up.viewer.show(regressions, scale="unheard of") == {}


# The tests below add a scale and a worker, so they come after those that read Prometheus.


def exported(workers, scale):
    """Each subject with an ability of its own, as often as it is exported."""
    samples = [each for worker in workers for each in worker.samples("ogive_subject_ability")]
    return sorted(each.labels["subject"] for each in samples if each.labels["scale"] == scale)


def test_a_watch_list_follows_its_scale_and_forgets_the_erased(up):
    workers, names = up.workers, sorted(f"s{number}" for number in range(FEW_SUBJECTS))
    post(workers[0], answers(1, FEW_SUBJECTS, scale="growing", skill="sums"))
    eventually(lambda: exported(workers, "growing"), names)
    assert all(exported([each], "growing") for each in workers)
    assert exported(workers, "private") == []

    for name in "s7", "s8", "s9":
        up.client.erase(name, "growing")
        for worker in workers:
            assert f'subject="{name}"' not in "".join(
                line
                for line in worker.request("GET", "/metrics").data.decode().splitlines()
                if "growing" in line
            )
    post(workers[0], answers(1, FEW_SUBJECTS + 1, scale="growing"))
    eventually(lambda: exported(workers, "growing"), [])
    for name in "s0", "s50":
        up.client.erase(name, "growing")
    eventually(lambda: exported(workers, "growing"), names[1:])


def test_each_series_has_one_worker_after_a_rebalance(up):
    def assert_shared_by(workers):
        def owners(name):
            return Counter(tuple(each.labels.values()) for worker in workers for each in worker.samples(name))

        until(lambda: all(each.samples("ogive_partition_owned") for each in workers))
        eventually(lambda: owners("ogive_partition_owned"), {(number,): 1 for number in "0123"})
        eventually(lambda: exported(workers, SCHOOL), sorted(WATCHED))
        eventually(lambda: exported(workers, LESSONS), sorted(f"s{number}" for number in range(40)))
        for name in (
            "ogive_subject_skill_ability",
            "ogive_skill_ability",
            "ogive_subjects",
            "ogive_judge_severity",
        ):
            eventually(lambda name=name: set(owners(name).values()), {1})

    third = up.service.start(bank=up.service.bank)
    assert_shared_by([*up.workers, third])
    third.stop()
    assert_shared_by(up.workers)
