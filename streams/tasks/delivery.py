"""Takes alerts to a webhook and to Alertmanager, in the background."""

import asyncio
import time
from collections import defaultdict
from datetime import datetime
from typing import Any, NamedTuple
from urllib.request import getproxies, proxy_bypass
from weakref import WeakKeyDictionary

import msgspec
from aiohttp import ClientError, ClientSession, ClientTimeout
from yarl import URL

from ogive.schema.events import iso_time
from ogive.schema.outputs import Alert
from ogive.state.stores import Table
from ogive.streams.queries.stored_alerts import needs_attention
from ogive.streams.worker.partition import Partition
from ogive.streams.worker.worker import Worker

REPLY_SECONDS = 10.0
RESEND_SECONDS = 30.0
LIFETIME_SECONDS = 300.0  # of an alert in Alertmanager, once no worker sends it again
_WEBHOOK_REQUESTS = 8  # at once
_ALERTS_PER_REQUEST = 500

Labels = frozenset[tuple[str, str]]


class Endpoint:
    """Obeys HTTPS_PROXY, HTTP_PROXY and NO_PROXY. A URL may hold a secret, so errors name only its host."""

    def __init__(self, session: ClientSession, url: URL) -> None:
        self._session = session
        self._url = url
        # The session's `trust_env` would also send passwords from ~/.netrc.
        is_direct = proxy_bypass(f"{url.host}:{url.port}")
        proxy = None if is_direct else getproxies().get(url.scheme)
        self._proxy = f"http://{proxy}" if proxy and "://" not in proxy else proxy

    async def call(self, method: str, body: object = None, **query: str) -> bytes:
        place = f"{self._url.host}:{self._url.port}"
        try:
            async with self._session.request(
                method,
                self._url,
                proxy=self._proxy,
                params=query or None,
                data=None if body is None else msgspec.json.encode(body),
                headers={"Content-Type": "application/json"},
                timeout=ClientTimeout(REPLY_SECONDS),
                allow_redirects=False,  # a redirect may turn a POST into a GET, which would pass for success
            ) as reply:
                if not 200 <= reply.status < 300:
                    raise ConnectionError(f"{place} answered {reply.status}")
                return await reply.read() if method == "GET" else b""
        except (ClientError, TimeoutError) as error:
            raise ConnectionError(f"{place} did not answer: {type(error).__name__}") from None


class Webhook:
    """Posts what each partition has committed as undelivered. One alert's changes go in order."""

    def __init__(self, worker: Worker, session: ClientSession, url: str) -> None:
        self._worker = worker
        self._endpoint = Endpoint(session, URL(url, encoded=True))
        self._failed_at: dict[str, float] = {}

    async def deliver(self) -> None:
        """One round. It ends early if the endpoint seems to be down."""
        queues = defaultdict[str, list[tuple[Partition, bytes]]](list)
        for partition in self._worker.partitions.values():
            for field, alert in partition.undelivered.items():
                queues[alert.id].append((partition, field))
        # Those that failed go last, so that an alert which the endpoint refuses holds no other up.
        self._failed_at = {alert_id: at for alert_id, at in self._failed_at.items() if alert_id in queues}
        alert_ids = sorted(queues, key=lambda alert_id: self._failed_at.get(alert_id, 0.0))
        errors: list[OSError] = []

        async def send_in_turn() -> None:
            while alert_ids:
                alert_id = alert_ids.pop(0)
                try:
                    await self._send(queues[alert_id])
                except OSError as error:
                    self._failed_at[alert_id] = time.monotonic()
                    errors.append(error)
                    return

        await asyncio.gather(*(send_in_turn() for _ in range(_WEBHOOK_REQUESTS)))
        if errors:
            self._worker.metrics.delivery_failures["webhook",] += len(errors)
            raise errors[0]

    async def _send(self, queue: list[tuple[Partition, bytes]]) -> None:
        for partition, field in queue:
            if not partition.is_lost and (alert := partition.undelivered.get(field)):
                await self._endpoint.call("POST", alert)
                await self._worker.store.drop(partition.number, Table.UNDELIVERED, [field])
                partition.undelivered.pop(field, None)


class _Shown(NamedTuple):
    """An alert as Alertmanager has it."""

    annotations: dict[str, str]
    url: str | None
    starts: float
    sent_at: float


class Alertmanager:
    """Makes Alertmanager show exactly the firing regressions and drifts of this worker's partitions.

    Alertmanager knows an alert by its labels, so one whose severity changes is ended and started anew. A new
    owner first asks what it shows of the partition, and so ends whatever the last owner could not.
    """

    def __init__(self, worker: Worker, session: ClientSession, url: str) -> None:
        self._worker = worker
        self._endpoint = Endpoint(session, URL(url, encoded=True) / "api/v2/alerts")
        self._shown = WeakKeyDictionary[Partition, dict[Labels, _Shown]]()

    async def reconcile(self) -> None:
        try:
            for partition in list(self._worker.partitions.values()):
                await self._reconcile(partition)
        except ConnectionError:
            self._worker.metrics.delivery_failures["alertmanager",] += 1
            self._shown.clear()  # a request may have counted, and a restarted Alertmanager has forgotten all
            raise

    async def _reconcile(self, partition: Partition) -> None:
        source = f"{self._worker.store.identity}-{partition.number}"
        if partition not in self._shown:
            self._shown[partition] = await self._ask(source)
        async with partition.lock:  # while it is held, the alerts in memory may be ahead of the store
            if partition.is_lost:
                return
            firing = [alert for alert in partition.registry.alerts.values() if needs_attention(alert)]

        shown = self._shown[partition]
        now = time.time()
        wanted = {_labels(alert, source): alert for alert in firing}
        posts = [_post(labels, shown.pop(labels), ends=now) for labels in shown.keys() - wanted.keys()]
        for labels, alert in wanted.items():
            last = shown.get(labels)
            if last is None or now - last.sent_at > RESEND_SECONDS:
                starts = last.starts if last else now
                shown[labels] = _Shown(_annotations(alert), alert.url, starts, now)
                posts.append(_post(labels, shown[labels], ends=now + LIFETIME_SECONDS))
        for start in range(0, len(posts), _ALERTS_PER_REQUEST):
            await self._endpoint.call("POST", posts[start : start + _ALERTS_PER_REQUEST])

    async def _ask(self, source: str) -> dict[Labels, _Shown]:
        found = msgspec.json.decode(await self._endpoint.call("GET", filter=f'source="{source}"'))
        return {
            frozenset(each["labels"].items()): _Shown(
                each["annotations"],
                each.get("generatorURL"),
                datetime.fromisoformat(each["startsAt"]).timestamp(),
                0.0,
            )
            for each in found
        }


def _labels(alert: Alert, source: str) -> Labels:
    labels = {
        "alertname": f"Ogive{alert.kind.capitalize()}",
        "alert_id": alert.id,
        "source": source,
        "scale": alert.scale,
        "role": alert.role,
        "name": alert.name,
        "skill": alert.skill,
        "severity": alert.severity,
    }
    return frozenset((name, value) for name, value in labels.items() if value)


def _annotations(alert: Alert) -> dict[str, str]:
    notes = {"summary": alert.message, "since": alert.since, "version": alert.version}
    return {name: value for name, value in notes.items() if value}


def _post(labels: Labels, shown: _Shown, ends: float) -> dict[str, Any]:
    # Alertmanager refuses an end before the start, which another worker's clock may have set.
    starts = iso_time(min(shown.starts, ends))
    post = {"labels": dict(labels), "annotations": shown.annotations, "startsAt": starts}
    return post | {"endsAt": iso_time(ends)} | ({"generatorURL": shown.url} if shown.url else {})
