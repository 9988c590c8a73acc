"""Judges, tutors and pairs in the service: their alerts, routes and metrics, and erasure."""

import numpy as np
import pytest
from scipy.special import expit

from ogive.engine.monitor.alerts import AlertRegistry
from ogive.schema.outputs import ProposedAlert, Verdict
from ogive.streams import RefusedError
from tests.reports.test_overview import alert as an_alert
from tests.streams.harness import DIFFICULTIES, Service, eventually, until

ABILITIES = {"ant": -0.9, "bee": -0.3, "cat": 0.3, "dog": 0.9}
JUDGES = ("fair", "kind", "sour")
DAYS, TURN, HARSHER = 20, 10, 1.0


def graded(days, judges=JUDGES, seed=0, **fields):
    """The last judge turns harsher on day `TURN`. With several judges, one output in four is graded twice."""
    random, events = np.random.default_rng([seed, days[0]]), []
    for minute in (1440 * day + 20 * turn for day in days for turn in range(60)):
        for subject, ability in ABILITIES.items():
            item, luck = random.integers(len(DIFFICULTIES)), random.logistic()
            output = {
                "subject": subject,
                "item": f"q{item}",
                "output": f"o{minute}",
                "time": 1.7e9 + 60 * minute,
            }
            for judge in random.permutation(judges)[: 1 + (random.random() < 0.25)].tolist():
                severity = HARSHER * (judge == judges[-1] and minute >= 1440 * TURN)
                luck = luck if random.random() < 0.6 else random.logistic()
                score = int(luck < 1.2 * (ability - severity - DIFFICULTIES[item]))
                events.append(output | {"judge": judge, "score": score, "feedback": False} | fields)
    return events


def games(players, opponents, count=300, **fields):
    random = np.random.default_rng(0)
    drawn = zip(random.choice(list(players), count), random.choice(list(opponents), count), strict=True)
    return [
        {"subject": one, "opponent": other, "scale": "arena"}
        | {"score": int(random.random() < expit(players[one] - opponents[other]))}
        | fields
        for one, other in drawn
        if one != other
    ]


def post(worker, events):
    reply = worker.request("POST", "/v1/responses", events)
    assert reply.status == 200, reply.data
    return reply.json()


def gauge(workers, name, scale="default"):
    samples = [each for worker in workers for each in worker.samples(name) if each.labels["scale"] == scale]
    return {each.labels.get("name"): each.value for each in samples}


def settle(workers, count, scale="default"):
    until(lambda: gauge(workers, "ogive_solved_responses", scale) == {None: count})


def grade(send, workers, scale="default", **how):
    """Waits for a solve after each part, as live traffic would. Returns the count of responses."""
    count = 0
    for days in range(2), range(2, 14), range(14, DAYS):
        send(events := graded(days, scale=scale, **how))
        settle(workers, count := count + len(events), scale)
    return count


def told(alerts):
    return [(alert.role, alert.name, alert.kind, alert.status) for alert in alerts]


def assert_gone(service, name):
    until(lambda: name.encode() not in service.stored())  # an outbox is dropped a moment after it is sent


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("alone")) as service:
        worker = service.start(bank=service.bank)
        grade(lambda events: post(worker, events), [worker])
        yield service, worker


@pytest.fixture(scope="module")
def together(tmp_path_factory, kafka_hosts, redis_url):
    with Service(tmp_path_factory.mktemp("together"), kafka_hosts, redis_url) as service:
        workers = service.start_two(bank=service.bank)
        grade(service.send, workers)
        yield service, *workers


@pytest.fixture(params=["alone", "together"])
def running(request):
    return request.getfixturevalue(request.param)


def test_a_harsher_judge_is_named_and_no_subject(running):
    _, *workers = running
    client = workers[-1].client
    assert told(alerts := client.alerts("default")) == [("judge", "sour", "drift", "firing")]
    assert alerts[0].change == pytest.approx(HARSHER, abs=0.35)
    assert alerts[0].url.endswith("/?scale=default")

    # Until the owner has stored its solve, a read makes its own.
    severities = gauge(workers, "ogive_judge_severity")
    eventually(
        lambda: {judge.name: judge.severity.value for judge in client.judges()},
        pytest.approx(severities, abs=1e-3),
    )
    assert severities["sour"] - severities["fair"] == pytest.approx(HARSHER, abs=0.35)
    board = client.leaderboard()
    assert [(row.rank, row.subject) for row in board] == list(enumerate(reversed(ABILITIES), 1))
    for row in board:
        points = client.trajectory(row.subject).points
        assert points[-1].mean == pytest.approx(row.ability.value, abs=1e-3)
        assert abs(points[-1].mean - points[0].mean) < HARSHER / 5  # raw scores fell by a third of it
        assert client.subject(row.subject).theta == pytest.approx(row.ability.value, abs=1e-3)
    assert client.judges("other") == client.tutors("other") == client.leaderboard("other") == []


def test_one_worker_and_two_agree(alone, together):
    def estimates(client):
        return {each.name: each.severity for each in client.judges()} | {
            each.subject: each.ability for each in client.leaderboard()
        }

    one, (first, second) = estimates(alone[1].client), (estimates(each.client) for each in together[1:])
    assert first == second
    assert one.keys() == first.keys() == {*JUDGES, *ABILITIES}
    for name, own in one.items():
        assert own.low < first[name].value < own.high
        assert first[name].low < own.value < first[name].high


def test_pairs_on_two_workers_are_measured_as_on_one(alone, together):
    players = {f"p{number}": number / 3 for number in range(8)}
    events = games(players, players, 3000, scale="league")
    boards = []
    for _, *workers in alone, together:
        for start in range(0, len(events), 900):
            decisions = post(workers[0], events[start : start + 900])
            settle(workers, min(start + 900, len(events)), "league")
        boards.append({row.subject: row.ability for row in workers[-1].client.leaderboard("league")})
        latest = {each["subject"]: each["theta"] for each in decisions}
        assert latest == pytest.approx({name: own.value for name, own in boards[-1].items()}, abs=0.35)
    for name, own in boards[0].items():
        assert own.low < boards[1][name].value < own.high


def test_decisions_carry_advice_and_a_tutor_is_measured(running):
    _, *workers = running
    worker, random = workers[0], np.random.default_rng(0)
    first, second = post(worker, [{"subject": "a", "score": 1, "scale": "new", "judge": j} for j in "xy"])
    assert [(each["next_judge"], each["second_grade"]) for each in (first, second)] == [
        ("y", True),
        ("x", True),
    ]
    paired = post(worker, [{"subject": "a", "score": 1, "scale": "duel", "opponent": "b"}])
    assert paired[0]["next_opponent"] == "b"

    lessons = []
    for turn in range(30):
        tutor = {"tutor": "tess"} if turn % 10 < 9 else {}
        for student, item in enumerate(random.integers(len(DIFFICULTIES), size=100)):
            score = int(random.logistic() < 1.2 * (bool(tutor) - DIFFICULTIES[item]))
            lessons.append(
                {"subject": f"s{student}", "item": f"q{item}", "score": score, "scale": "class"} | tutor
            )
    assert [each.get("probe") for each in post(worker, lessons)[:1000:100]] == [False] * 8 + [True, False]
    (tutor,) = workers[-1].client.tutors("class")
    assert (tutor.name, tutor.responses) == ("tess", 2700)
    assert 0 < tutor.help.low < 1 < tutor.help.high + 0.2
    until(
        lambda: (
            gauge(workers, "ogive_tutor_help", "class") == pytest.approx({"tess": tutor.help.value}, abs=0.01)
        )
    )


def test_an_opponent_is_erased_wherever_it_played(running):
    service, *workers = running
    worker, players = workers[-1], {f"p{number}": number / 4 for number in range(8)}
    post(worker, games(players, players | {"phantom": 4.0}) + games({"far": 0}, {"away": 0}, 20))
    board = worker.client.leaderboard("arena")
    assert (board[0].subject, {row.subject for row in board if row.group}) == ("phantom", {"far", "away"})
    latest = worker.client.trajectory("phantom", "arena").points[-1]
    assert latest.mean == pytest.approx(board[0].ability.value, abs=1e-3)
    assert b"phantom" in service.stored()

    # One is erased while its games still wait to be merged, before its own worker has heard of it.
    for ghost in "ghost-1", "ghost-2":
        post(worker, games(players, {ghost: 0}, 30))
        worker.client.erase(ghost, "arena")
    worker.client.erase("phantom", "arena")
    for name in "ghost-", "phantom":
        assert_gone(service, name)
    assert [row.rank for row in worker.client.leaderboard("arena") if not row.group] == list(range(1, 9))
    for read in worker.client.trajectory, worker.client.erase:
        with pytest.raises(RefusedError, match="no subject 'phantom'"):
            read("phantom", "arena")


def test_erasure_reaches_the_outputs_that_a_judges_alert_lists(running):
    service, worker, *others = running
    events = graded(range(DAYS), judges=["secret-dog"], scale="lone")
    post(worker, [event | {"subject": f"secret-{event['subject']}"} for event in events])
    settle([worker, *others], len(events), "lone")
    (alert,) = worker.client.alerts("lone")
    assert (alert.role, alert.basis) == ("judge", "ambiguous")
    listed = next(name for each in alert.items if (name := each.partition(":")[0]) != alert.name)

    worker.client.erase(listed, "lone")
    assert_gone(service, listed)
    worker.client.erase("secret-dog", "lone")  # a subject as well as the judge
    assert [each.id for each in worker.client.alerts("lone")] == [alert.id]


def test_an_accepted_alert_stays_so_while_the_judge_stays_harsh(alone):
    _, worker = alone
    count = grade(lambda events: post(worker, events), [worker], "again", seed=1)
    (alert,) = worker.client.alerts("again")
    assert worker.client.accept(alert.id).status == "accepted"
    post(worker, events := graded(range(DAYS, DAYS + 8), scale="again"))
    settle([worker], count + len(events), "again")
    assert [(each.id, each.status) for each in worker.client.alerts("again")] == [(alert.id, "accepted")]


def test_a_new_owner_of_the_scales_repeats_no_alert(service):
    service.fail_over_quickly()
    workers = service.start_two(bank=service.bank)
    count = grade(service.send, workers)
    heir, owner = sorted(workers, key=lambda worker: 0 in worker.partitions())
    owner.kill()
    settle([heir], count)
    service.send(events := graded(range(DAYS, DAYS + 4)))
    settle([heir], count + len(events))
    (alert,) = heir.client.alerts()
    assert heir.client.accept(alert.id).status == "accepted"
    service.wait_until_read()  # a reply comes before what it leads to is published
    published = list(service.kafka.alerts(idle=0))
    assert told(published) == [("judge", "sour", "drift", status) for status in ("firing", "accepted")]
    assert {each.id for each in published} == {alert.id}


def test_an_accepted_alert_does_not_swallow_a_later_change():
    def verdict(raised, since):
        found = an_alert(
            "sour", id=str(raised), role="judge", basis="joint", sequence=raised, since_sequence=since
        )
        return Verdict("default", "judge", "sour", [ProposedAlert(found, True)])

    registry = AlertRegistry()
    registry.reconcile(verdict(100, since=80), None)
    registry.accept("100")
    assert registry.reconcile(verdict(200, since=90), None) == []
    assert [each.id for each in registry.reconcile(verdict(900, since=800), None)] == ["900"]
