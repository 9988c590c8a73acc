"""The methods of `Client` and `AsyncClient`: for each route, its request and how its reply is read.

In the examples, `client` is a `Client` of a service that has just started.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec.json import decode

from ogive.schema.events import MAX_REQUEST_BYTES, MAX_RESPONSES_PER_REQUEST, InvalidResponseError
from ogive.schema.listings import Order, ScaleList, SubjectList
from ogive.schema.otlp_replies import Exported
from ogive.schema.outputs import (
    Alert,
    Decision,
    Forecast,
    ForecastRecord,
    ItemResult,
    JudgeSummary,
    Places,
    Plan,
    Ranked,
    RegisteredForecast,
    SubjectSummary,
    Trajectory,
    TutorSummary,
)

from .encoding import InvalidInListError, ResponseLike, encode, with_id, with_ids
from .exchange import Exchange, RefusedError, Request, ask
from .history_operations import HistoryOperations
from .methods import operation
from .targets import query, scale_path, segment, subject_path


class Operations(HistoryOperations):
    @operation
    def send(self, response: ResponseLike) -> Exchange[Decision]:
        """Sends one response.

        Args:
            response: A `Response`, or a mapping of its fields. Without an `id` it is sent with a random one.

        Returns:
            The decision, once the response is durable.

        Raises:
            RefusedError: If the response is invalid. Its `field` says where.

        >>> decision = client.send({"subject": "ada", "item": "q7", "score": 1, "scale": "sums"})
        >>> decision.sequence, decision.theta > 0
        (1, True)
        """
        try:
            body = encode(with_id(response))
        except InvalidResponseError as fault:
            raise _refusal(fault, index=None) from None
        return ask("POST", "/v1/responses", Decision, body)

    @operation
    def send_many(self, responses: Iterable[ResponseLike]) -> Exchange[list[Decision]]:
        """Sends any number of responses, in requests of up to 10,000.

        Args:
            responses: `Response` objects, or mappings of their fields. Those without an `id` get random ones.

        Returns:
            The decisions in order, once all the responses are durable.

        Raises:
            RefusedError: If a response is invalid. Its `index` says which. The request that holds it is
                refused whole, and earlier requests stand.

        >>> answers = [{"subject": "ada", "score": score, "scale": "spelling"} for score in (1, 0, 1)]
        >>> [decision.sequence for decision in client.send_many(answers)]
        [1, 2, 3]
        """
        try:
            return (yield from _send_encoded(map(encode, with_ids(responses))))
        except InvalidInListError as fault:
            raise _refusal(fault, fault.index) from None

    @operation
    def send_encoded(self, responses: Iterable[bytes]) -> Exchange[list[Decision]]:
        """Like `send_many`, for responses that are JSON already.

        Args:
            responses: JSON objects. Each needs an `id`, or a retry may count it twice.

        Returns:
            The decisions in order, once all the responses are durable.

        Raises:
            RefusedError: If a response is invalid. Its `index` says which.

        >>> client.send_encoded([b'{"subject": "ada", "score": 1, "scale": "lines", "id": "r1"}'])[0].id
        'r1'
        """
        return _send_encoded(responses)

    @operation
    def send_xapi(
        self, statements: Iterable[Mapping[str, Any]], scale: str = "default"
    ) -> Exchange[list[str]]:
        """Sends xAPI statements, as a learning platform would.

        Args:
            statements: Up to 10,000 statements. Those that report no answer are skipped.
            scale: The scale on which the answers count.

        Returns:
            The statements' ids, once their answers are durable.

        Raises:
            RefusedError: If a statement is invalid. Its `index` says which, and none is taken.

        >>> statement = {
        ...     "id": "0b8f6a52-4c1e-4d57-9a3b-7e2f10c4d968",
        ...     "actor": {"mbox": "mailto:ada@example.org"},
        ...     "verb": {"id": "http://adlnet.gov/expapi/verbs/answered"},
        ...     "object": {"id": "urn:quiz:q7"},
        ...     "result": {"success": True},
        ... }
        >>> client.send_xapi([statement], "course")
        ['0b8f6a52-4c1e-4d57-9a3b-7e2f10c4d968']
        """
        target = f"{scale_path(scale)}/xapi/statements"
        headers = {"X-Experience-API-Version": "1.0.3"}
        reply = yield Request("POST", target, encode(list(statements)), headers)
        return decode(reply, type=list[str])

    @operation
    def send_caliper(self, envelope: Mapping[str, Any], scale: str = "default") -> Exchange[None]:
        """Sends a Caliper envelope, as a sensor would, and returns once its grades are durable.

        Args:
            envelope: The envelope, with up to 10,000 events. Those that report no grade are skipped.
            scale: The scale on which the grades count.

        Raises:
            RefusedError: If the envelope or one of its events is invalid. None is then taken.

        >>> client.send_caliper({
        ...     "sensor": "https://lms.example/sensor",
        ...     "sendTime": "2026-01-01T00:00:00.000Z",
        ...     "dataVersion": "http://purl.imsglobal.org/ctx/caliper/v1p2",
        ...     "data": [],
        ... })
        """
        yield Request("POST", f"{scale_path(scale)}/caliper", encode(envelope))

    @operation
    def send_logs(self, export: Mapping[str, Any] | bytes) -> Exchange[Exported]:
        """Sends an OTLP export of logs, as one of OpenTelemetry's exporters would.

        Args:
            export: The export request: a mapping in the form of OTLP's JSON, or the bytes of its protobuf.

        Returns:
            The reply, once the evaluations are durable. Its `partial_success` tells of rejected ones.

        Raises:
            RefusedError: If it is not OTLP, or holds over 10,000 evaluations.

        >>> name = {"key": "gen_ai.evaluation.name", "value": {"stringValue": "relevance"}}
        >>> score = {"key": "gen_ai.evaluation.score.value", "value": {"doubleValue": 0.8}}
        >>> logs = {"scopeLogs": [{"logRecords": [{"attributes": [name, score]}]}]}
        >>> client.send_logs({"resourceLogs": [logs]})
        Exported(partial_success=None)
        """
        return _export("/v1/logs", export)

    @operation
    def send_traces(self, export: Mapping[str, Any] | bytes) -> Exchange[Exported]:
        """Sends an OTLP export of traces, as one of OpenTelemetry's exporters would.

        Args:
            export: The export request: a mapping in the form of OTLP's JSON, or the bytes of its protobuf.

        Returns:
            The reply, once the evaluations are durable. Its `partial_success` tells of rejected ones.

        Raises:
            RefusedError: If it is not OTLP, or holds over 10,000 evaluations.

        >>> score = {"key": "eval.helpfulness.score", "value": {"doubleValue": 0.8}}
        >>> span = {"traceId": "ab" * 16, "spanId": "cd" * 8, "attributes": [score]}
        >>> client.send_traces({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]})
        Exported(partial_success=None)
        """
        return _export("/v1/traces", export)

    @operation
    def next(
        self,
        subject: str,
        scale: str = "default",
        *,
        session: str | None = None,
        candidates: Iterable[str] | None = None,
    ) -> Exchange[Decision]:
        """Asks what to present next, and changes nothing.

        Args:
            subject: Who is being tested. It may be new.
            scale: The scale of the test.
            session: The sitting. A new one starts a new test.
            candidates: The items to choose from. By default, the whole bank.

        Returns:
            The current decision; for a new subject or a new session, the first item.

        Raises:
            RefusedError: If a name is too long, or there are over 10,000 candidates.

        >>> _ = client.load_bank(b"item,b\\neasy,-2\\nfair,0\\nhard,2\\n", "placement")
        >>> client.next("ada", "placement", candidates=["hard"]).next_item
        'hard'
        """
        parameters = query(session=session, candidates=candidates)
        return ask("GET", f"{subject_path(scale, subject)}/next{parameters}", Decision)

    @operation
    def subject(self, subject: str, scale: str = "default") -> Exchange[SubjectSummary]:
        """Reads what is known of one subject.

        Args:
            subject: The subject's name.
            scale: The scale on which it was measured.

        Returns:
            Its counts of responses and errors, and its ability: overall, by skill and by version.

        Raises:
            RefusedError: With status 404, if the scale has no such subject.

        >>> _ = client.send({"subject": "ada", "score": 1, "skill": "halves", "scale": "fractions"})
        >>> summary = client.subject("ada", "fractions")
        >>> summary.responses, list(summary.skills)
        (1, ['halves'])
        """
        return ask("GET", subject_path(scale, subject), SubjectSummary)

    @operation
    def subjects(
        self,
        scale: str = "default",
        *,
        search: str = "",
        order: Order = "highest",
        offset: int = 0,
        limit: int = 50,
    ) -> Exchange[SubjectList]:
        """Lists a scale's subjects by ability, a page at a time.

        Args:
            scale: The scale's name.
            search: Keeps the names that hold this text, in either case.
            order: Whether the `highest` or the `lowest` ability comes first.
            offset: How many subjects to pass over.
            limit: How many to return, at most 1,000.

        Returns:
            The page, and the `total` that match.

        Raises:
            RefusedError: If an argument is out of range.

        >>> _ = client.send({"subject": "ada", "score": 0, "scale": "class"})
        >>> _ = client.send({"subject": "bo", "score": 1, "scale": "class"})
        >>> [standing.subject for standing in client.subjects("class").subjects]
        ['bo', 'ada']
        """
        parameters = query(search=search, order=order, offset=offset, limit=limit)
        return ask("GET", f"{scale_path(scale)}/subjects{parameters}", SubjectList)

    @operation
    def scales(self, *, search: str = "", offset: int = 0, limit: int = 50) -> Exchange[ScaleList]:
        """Lists the scales that the token may read, by name. A new one shows within a few seconds.

        Args:
            search: Keeps the names that hold this text, in either case.
            offset: How many scales to pass over.
            limit: How many to return, at most 1,000.

        Returns:
            The page, with each scale's counts and spread of ability, and the `total` that match.

        Raises:
            RefusedError: If an argument is out of range.

        >>> client.scales(search="astronomy")
        ScaleList(total=0, scales=[])
        """
        return ask("GET", f"/v1/scales{query(search=search, offset=offset, limit=limit)}", ScaleList)

    @operation
    def trajectory(
        self, subject: str, scale: str = "default", *, forecast: Iterable[float] = ()
    ) -> Exchange[Trajectory]:
        """Reads how a subject's ability has moved.

        Args:
            subject: The subject's name.
            scale: The scale on which it was measured.
            forecast: Later positions on the subject's axis, at which to extend the trajectory.

        Returns:
            The posterior of ability over time, steps or the order of responses.

        Raises:
            RefusedError: With status 404, if the scale has no such subject.

        >>> run = [{"subject": "run", "score": n % 2, "step": n // 20, "scale": "past"} for n in range(100)]
        >>> _ = client.send_many(run)
        >>> trajectory = client.trajectory("run", "past", forecast=[6])
        >>> trajectory.axis, trajectory.forecast[0].time
        ('step', 6.0)
        """
        parameters = query(forecast=map(float, forecast))
        return ask("GET", f"{subject_path(scale, subject)}/trajectory{parameters}", Trajectory)

    @operation
    def forecast(
        self,
        subject: str,
        scale: str = "default",
        *,
        at: Places = (),
        ahead: Places = (),
        goal: float | None = None,
        goal_score: float | None = None,
    ) -> Exchange[Forecast]:
        """Forecasts a subject's ability and expected score.

        Args:
            subject: The subject's name.
            scale: The scale on which it was measured.
            at: One or more later times or steps. A time is Unix seconds or ISO 8601.
            ahead: One or more distances from the last response, such as `500` steps or `"30d"`.
            goal: An ability, in logits. The result then says when it will be reached.
            goal_score: The goal as an expected score, from 0 to 1.

        Returns:
            A point for each place asked for, with 90% intervals.

        Raises:
            RefusedError: If the scale has no such subject, or a place lies before its last response.

        >>> run = [{"subject": "run", "score": n % 2, "step": n // 20, "scale": "next"} for n in range(100)]
        >>> _ = client.send_many(run)
        >>> [point.time for point in client.forecast("run", "next", ahead=[1, 10]).points]
        [5.0, 14.0]
        """
        parameters = query(at=at, ahead=ahead, goal=goal, goal_score=goal_score)
        return ask("GET", f"{subject_path(scale, subject)}/forecast{parameters}", Forecast)

    @operation
    def plan(
        self,
        subject: str,
        scale: str = "default",
        *,
        budget: int,
        at: float | str | None = None,
        ahead: float | str | None = None,
    ) -> Exchange[Plan]:
        """Plans when to ask a budget of items, so that the coming trajectory is best known.

        Args:
            subject: The subject's name.
            scale: The scale on which it was measured.
            budget: How many items may be asked in all.
            at: The time or step at which the plan ends.
            ahead: In place of `at`, the distance of that end from the last response, such as `"30d"`.

        Returns:
            The sittings, each with its time and number of items, and the error that they should leave.

        Raises:
            RefusedError: If the scale has no such subject, or not exactly one of `at` and `ahead` is given.

        >>> run = [{"subject": "run", "score": n % 2, "step": n // 20, "scale": "plan"} for n in range(100)]
        >>> _ = client.send_many(run)
        >>> sum(sitting.items for sitting in client.plan("run", "plan", budget=60, ahead=10).sittings)
        60
        """
        parameters = query(budget=budget, at=at, ahead=ahead)
        return ask("GET", f"{subject_path(scale, subject)}/plan{parameters}", Plan)

    @operation
    def register_forecast(
        self,
        subject: str,
        scale: str = "default",
        *,
        at: float | str | None = None,
        ahead: float | str | None = None,
    ) -> Exchange[RegisteredForecast]:
        """Has the service write a forecast down, and score it when its time comes.

        Args:
            subject: The subject's name.
            scale: The scale on which it was measured.
            at: The time or step of the forecast.
            ahead: In place of `at`, its distance from the last response, such as `"30d"`.

        Returns:
            The forecast as it was written down.

        Raises:
            RefusedError: If the subject is unknown, judged or paired, or not exactly one of `at` and `ahead`
                is given.

        >>> _ = client.send({"subject": "run", "score": 1, "step": 4, "scale": "written"})
        >>> client.register_forecast("run", "written", ahead=6).time
        10.0
        """
        parameters = query(at=at, ahead=ahead)
        return ask("POST", f"{subject_path(scale, subject)}/forecasts{parameters}", RegisteredForecast)

    @operation
    def registered_forecasts(
        self, subject: str, scale: str = "default"
    ) -> Exchange[list[RegisteredForecast]]:
        """Lists the forecasts that were written down for a subject.

        Args:
            subject: The subject's name.
            scale: The scale on which it was measured.

        Returns:
            The forecasts by their time. Those that are due say what was measured, and whether they held.

        Raises:
            RefusedError: With status 404, if the scale has no such subject.

        >>> _ = client.send({"subject": "run", "score": 1, "step": 4, "scale": "pending"})
        >>> _ = client.register_forecast("run", "pending", at=10)
        >>> [(each.time, each.covered) for each in client.registered_forecasts("run", "pending")]
        [(10.0, None)]
        """
        return ask("GET", f"{subject_path(scale, subject)}/forecasts", list[RegisteredForecast])

    @operation
    def forecast_record(self, scale: str = "default") -> Exchange[ForecastRecord]:
        """Reads how all of a scale's registered forecasts have fared.

        Args:
            scale: The scale's name.

        Returns:
            How many were registered, scored and covered by their 90% interval, and their mean log score.

        Raises:
            RefusedError: If the token may not read the scale.

        >>> client.forecast_record()
        ForecastRecord(registered=0, scored=0, covered=0, log_score=None)
        """
        return ask("GET", f"{scale_path(scale)}/forecasts", ForecastRecord)

    @operation
    def results(self, subject: str, scale: str = "default", *, version: str) -> Exchange[list[ItemResult]]:
        """Reads how one version of a subject did on each item.

        Args:
            subject: The subject's name.
            scale: The scale on which it was measured.
            version: The version, or else the step of a checkpoint.

        Returns:
            Each item's mean score, and its counts of samples and errors.

        Raises:
            RefusedError: With status 404, if there is no such subject or version.

        >>> _ = client.send({"subject": "model", "version": "v2", "item": "q7", "score": 1, "scale": "eval"})
        >>> [(each.item, each.score) for each in client.results("model", "eval", version="v2")]
        [('q7', 1.0)]
        """
        target = f"{subject_path(scale, subject)}/results{query(version=version)}"
        return ask("GET", target, list[ItemResult])

    @operation
    def erase(self, subject: str, scale: str = "default") -> Exchange[None]:
        """Erases a subject's record, trajectory and alerts from one scale.

        Args:
            subject: The subject's name.
            scale: The scale from which it is erased.

        Raises:
            RefusedError: With status 403, if the token has no right to administer the scale.

        >>> _ = client.send({"subject": "ada", "score": 1, "scale": "leavers"})
        >>> client.erase("ada", "leavers")
        >>> client.next("ada", "leavers").sequence
        0
        """
        yield Request("DELETE", subject_path(scale, subject))

    @operation
    def alerts(
        self,
        scale: str | None = None,
        status: str | None = None,
        *,
        name: str | None = None,
        kind: str | None = None,
        limit: int | None = None,
    ) -> Exchange[list[Alert]]:
        """Lists the stored alerts. Each filter that is given narrows the list.

        Args:
            scale: The scale on which they were raised.
            status: Their status, such as `firing`, `resolved` or `accepted`.
            name: The subject, judge, tutor or item that they are about.
            kind: `regression`, `improvement` or `drift`.
            limit: The most to return. By default 10,000.

        Returns:
            The alerts, the newest first.

        Raises:
            RefusedError: If there is no such status or kind.

        >>> scores = [int(n % 10 > 0) for n in range(600)] + [int(n % 10 == 0) for n in range(300)]
        >>> _ = client.send_many({"subject": "model", "score": score, "scale": "live"} for score in scores)
        >>> [(alert.name, alert.kind) for alert in client.alerts("live", "firing")]
        [('model', 'regression')]
        """
        parameters = query(scale=scale, status=status, name=name, kind=kind, limit=limit)
        return ask("GET", f"/v1/alerts{parameters}", list[Alert])

    @operation
    def accept(self, alert_id: str) -> Exchange[Alert]:
        """Takes the level that raised an alert as the new baseline, or serves the alert's item again.

        Args:
            alert_id: The alert's `id`.

        Returns:
            The alert, with its new status.

        Raises:
            RefusedError: If there is no such alert, or the token has no right to administer its scale.

        >>> scores = [int(n % 10 > 0) for n in range(600)] + [int(n % 10 == 0) for n in range(300)]
        >>> _ = client.send_many({"subject": "model", "score": score, "scale": "known"} for score in scores)
        >>> client.accept(client.alerts("known")[0].id).status
        'accepted'
        """
        return ask("POST", f"/v1/alerts/{segment(alert_id)}/accept", Alert)

    @operation
    def judges(self, scale: str = "default") -> Exchange[list[JudgeSummary]]:
        """Reads what has been learned of a scale's judges.

        Args:
            scale: The scale's name.

        Returns:
            Each judge's severity over time, its reliability and its biases. Empty if the scale has no judges.

        Raises:
            RefusedError: If the token may not read the scale.

        >>> grade = {"subject": "model", "output": "essay 1", "scale": "essays"}
        >>> _ = client.send(grade | {"judge": "kind", "score": 1})
        >>> _ = client.send(grade | {"judge": "firm", "score": 0})
        >>> sorted(judge.name for judge in client.judges("essays"))
        ['firm', 'kind']
        """
        return ask("GET", f"{scale_path(scale)}/judges", list[JudgeSummary])

    @operation
    def tutors(self, scale: str = "default") -> Exchange[list[TutorSummary]]:
        """Reads what has been learned of a scale's tutors.

        Args:
            scale: The scale's name.

        Returns:
            Each tutor's help over time, and the pace at which its students learn. Empty if there are none.

        Raises:
            RefusedError: If the token may not read the scale.

        >>> _ = client.send({"subject": "ada", "item": "q7", "score": 1, "tutor": "hints", "scale": "aided"})
        >>> [(tutor.name, tutor.responses) for tutor in client.tutors("aided")]
        [('hints', 1)]
        """
        return ask("GET", f"{scale_path(scale)}/tutors", list[TutorSummary])

    @operation
    def leaderboard(self, scale: str = "default") -> Exchange[list[Ranked]]:
        """Ranks the subjects that are measured through judges or opponents.

        Args:
            scale: The scale's name.

        Returns:
            The subjects, with intervals on their abilities and on their ranks within each comparable group.

        Raises:
            RefusedError: If the token may not read the scale.

        >>> game = {"subject": "large", "opponent": "small", "scale": "arena"}
        >>> _ = client.send_many(game | {"score": score} for score in (1, 1, 0, 1))
        >>> [ranked.subject for ranked in client.leaderboard("arena")]
        ['large', 'small']
        """
        return ask("GET", f"{scale_path(scale)}/leaderboard", list[Ranked])

    @operation
    def load_bank(self, file: bytes, scale: str = "default") -> Exchange[int]:
        """Loads or replaces a scale's bank of items.

        Args:
            file: The bytes of a bank's file.
            scale: The scale's name. It may be new.

        Returns:
            The `bank_version` that decisions carry from now on.

        Raises:
            RefusedError: If the file is no bank, or the token has no right to administer the scale.

        >>> client.load_bank(b"item,a,b\\nq1,1.2,-0.5\\nq2,0.8,1.0\\n", "geometry")
        1
        """
        reply = yield Request("PUT", f"{scale_path(scale)}/bank", file)
        return int(decode(reply)["bank_version"])

    @operation
    def export_bank(self, scale: str = "default") -> Exchange[bytes]:
        """Reads a scale's items, with what has been learned of them.

        Args:
            scale: The scale's name.

        Returns:
            A CSV file, which `load_bank` takes.

        Raises:
            RefusedError: With status 404, if the scale has no items.

        >>> _ = client.load_bank(b"item,a,b\\nq1,1.2,-0.5\\nq2,0.8,1.0\\n", "algebra")
        >>> [line.split(b",")[0] for line in client.export_bank("algebra").splitlines()]
        [b'item', b'q1', b'q2']
        """
        return (yield Request("GET", f"{scale_path(scale)}/bank"))

    @operation
    def metrics(self) -> Exchange[str]:
        """Reads the metrics of the worker that answers.

        Returns:
            The metrics, in Prometheus's text format.

        Raises:
            RefusedError: With status 403, unless the token may read all scales.

        >>> "ogive_responses_total" in client.metrics()
        True
        """
        reply = yield Request("GET", "/metrics")
        return reply.decode()

    @operation
    def is_alive(self) -> Exchange[bool]:
        """Asks, once and with no retry, whether the service's process runs.

        Returns:
            False if it fails or is out of reach.

        Raises:
            RefusedError: If another program answers at the address.

        >>> client.is_alive()
        True
        """
        return _probe("/healthz")

    @operation
    def is_ready(self) -> Exchange[bool]:
        """Asks, once and with no retry, whether the service can measure and store responses.

        Returns:
            False while it starts, rebalances or stops, and if it or its store is out of reach.

        Raises:
            RefusedError: If another program answers at the address.

        >>> client.is_ready()
        True
        """
        return _probe("/readyz")


def _export(target: str, export: Mapping[str, Any] | bytes) -> Exchange[Exported]:
    if not isinstance(export, bytes):
        return (yield from ask("POST", target, Exported, encode(export)))
    headers = {"Content-Type": "application/x-protobuf", "Accept": "application/json"}
    reply = yield Request("POST", target, export, headers)
    return decode(reply, type=Exported)


def _probe(target: str) -> Exchange[bool]:
    try:
        yield Request("GET", target, is_retried=False)
    except ConnectionError:
        return False
    return True


def _send_encoded(responses: Iterable[bytes]) -> Exchange[list[Decision]]:
    decisions: list[Decision] = []
    for batch in _batches_of(responses):
        try:
            decisions += yield from ask("POST", "/v1/responses", list[Decision], b"[%b]" % b",".join(batch))
        except RefusedError as refusal:
            if refusal.index is not None:
                refusal.index += len(decisions)
            raise
    return decisions


def _batches_of(responses: Iterable[bytes]) -> Iterator[list[bytes]]:
    """As many responses at a time as one request may hold."""
    batch: list[bytes] = []
    size = 0  # with a comma or a bracket after each response
    for response in responses:
        if batch and size + len(response) + len(b"[]") > MAX_REQUEST_BYTES:
            yield batch
            batch = []
            size = 0
        batch.append(response)
        size += len(response) + 1
        if len(batch) == MAX_RESPONSES_PER_REQUEST:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


def _refusal(fault: InvalidResponseError, index: int | None) -> RefusedError:
    """What the service would have answered."""
    status = 413 if fault.cause == "too_large" else 400
    return RefusedError(str(fault), status, fault.cause, fault.field, index)
