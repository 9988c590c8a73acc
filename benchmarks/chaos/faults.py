"""The faults. Each strikes, mends what it broke, and returns once the service has caught up."""

import random
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from subprocess import Popen

import psutil

from benchmarks.chaos.stack import PATIENCE, ChaosError, Stack
from benchmarks.chaos.traffic import Senders
from deploy.processes import ending_of
from deploy.worker import Served


@dataclass
class Observations:
    recoveries: list[tuple[str, float, float]] = field(default_factory=list)  # a fault, from when, until when
    ready_without_store: Counter[bool] = field(default_factory=Counter)  # answers of /readyz
    seconds_to_miss_kafka: list[float] = field(default_factory=list)  # until no worker said it was ready
    statuses_when_ready: Counter[int] = field(default_factory=Counter)  # of a request just after /readyz
    statuses_in_flood: Counter[int] = field(default_factory=Counter)
    megabytes_in_flood: list[tuple[float, float]] = field(default_factory=list)  # before it, and at most


class Faults:
    def __init__(self, stack: Stack, senders: Senders, seed: int, *, seconds: float, flood: int) -> None:
        """A fault that has a length lasts up to `seconds`. A `flood` has so many responses each way."""
        self.seen = Observations()
        self._stack, self._senders, self._random = stack, senders, random.Random(seed)
        self._seconds, self._flood = seconds, flood

    def schedule(self, count: int) -> list[Callable[[], None]]:
        """Every kind once in a shuffled order, again and again."""
        kinds = [self.kill_worker, self.freeze_worker, self.add_and_remove_worker, self.flood]
        kinds += [self.restart_kafka, self.restart_redis, self.refuse_writes]
        kinds += [self.slow_link, self.stall_link, self.cut_link]
        rounds = (self._random.sample(kinds, len(kinds)) for _ in range(count // len(kinds) + 1))
        return [fault for shuffled in rounds for fault in shuffled][:count]

    def strike(self, fault: Callable[[], None]) -> None:
        fault()
        self._stack.wait_until_ready()
        for each in self._stack.workers:
            self.seen.statuses_when_ready[self._senders.post(each.url, self._senders.request(20))] += 1

    def kill_worker(self) -> None:
        victim = self._catch_worker()
        with self._recovering("worker killed"):
            victim.process.kill()
        self._add_worker()

    def freeze_worker(self) -> None:
        victim = self._catch_worker()
        with self._recovering("worker frozen"):
            victim.process.send_signal(signal.SIGSTOP)
        with self._recovering("worker woken"):
            victim.process.send_signal(signal.SIGCONT)
            self._stack.workers.append(victim)
            self._stack.wait_until_ready()

    def add_and_remove_worker(self) -> None:
        self._add_worker()
        victim = self._catch_worker()
        with self._recovering("worker stopped"):
            victim.process.terminate()
        if victim.process.wait(PATIENCE):
            raise ChaosError(f"a worker did not stop cleanly:\n{ending_of(victim.log)}")

    def restart_kafka(self) -> None:
        with self._senders.only_from_java():
            self._end(self._stack.kafka.process)
            ended_at = time.time()
            self._stack.wait_until(lambda: not self._stack.ready_workers(), "the workers to miss Kafka")
            self.seen.seconds_to_miss_kafka.append(time.time() - ended_at)
            self._stack.start_kafka()
        self._recover("Kafka restarted")

    def restart_redis(self) -> None:
        self._end(self._stack.redis.process)
        self._go_without_store()
        self._stack.start_redis()
        self._recover("Redis restarted")

    def refuse_writes(self) -> None:
        setting = self._random.choice(["maxmemory", "min-replicas-to-write"])
        self._stack.store.config_set(setting, 1)
        self._go_without_store()
        self._stack.store.config_set(setting, 0)
        self._recover("writes refused")

    def slow_link(self) -> None:
        self._stack.link.delay = self._random.uniform(0.05, 0.4)
        self._last()
        self._stack.link.delay = 0
        self._recover("link slowed")

    def stall_link(self) -> None:
        """Until the group has given every worker up. What they had sent then arrives after all."""
        self._stack.link.is_stalled = True
        time.sleep(self._stack.session_timeout)
        self._last()
        self._stack.link.is_stalled = False
        self._recover("link stalled")

    def cut_link(self) -> None:
        """On a slow link, so that the cuts fall between requests and their replies."""
        self._stack.link.delay = 0.03
        for _ in range(4):
            self._last(0.25)
            self._stack.link.cut()
        self._stack.link.delay = 0
        self._recover("link cut")

    def flood(self) -> None:
        """A backlog in Kafka, and requests to one worker, all of which come while the link is stalled."""
        stack, senders = self._stack, self._senders
        requests = [senders.request(self._flood // 16) for _ in range(16)]
        target, sizes = self._random.choice(stack.workers), [self._megabytes()]
        with ThreadPoolExecutor(len(requests)) as pool:
            stack.link.is_stalled = True
            posts = [pool.submit(senders.post, target.url, events) for events in requests]
            senders.send(self._flood)
            self._last()
            stack.link.is_stalled = False
            with self._recovering("flood"):
                stack.wait_until(
                    lambda: sizes.append(self._megabytes()) or all(post.done() for post in posts), "answers"
                )
        self.seen.statuses_in_flood.update(post.result() for post in posts)
        self.seen.megabytes_in_flood.append((sizes[0], max(*sizes, self._megabytes())))

    def _add_worker(self) -> None:
        with self._recovering("worker added"):
            self._stack.add_worker()
            self._stack.wait_until_ready()

    def _catch_worker(self) -> Served:
        """Slows the link for a moment, so that the worker is likely in the middle of a commit."""
        self._stack.link.delay = 0.05
        time.sleep(self._random.uniform(0.3, 0.7))
        self._stack.link.delay = 0
        return self._stack.workers.pop(self._random.randrange(len(self._stack.workers)))

    def _end(self, server: Popen[bytes]) -> None:
        server.send_signal(self._random.choice([signal.SIGKILL, signal.SIGTERM]))
        server.wait(PATIENCE)

    def _go_without_store(self) -> None:
        for _ in range(2):
            ready = self._stack.ready_workers()
            self.seen.ready_without_store.update({True: ready, False: len(self._stack.workers) - ready})
            self._last(0.5)

    def _last(self, share: float = 1.0) -> None:
        time.sleep(share * self._seconds * self._random.uniform(0.5, 1))

    @contextmanager
    def _recovering(self, name: str) -> Iterator[None]:
        since = time.time()
        yield
        self._recover(name, since)

    def _recover(self, name: str, since: float | None = None) -> None:
        since = since or time.time()
        self._stack.wait_until_caught_up()
        self.seen.recoveries.append((name, since, time.time()))

    def _megabytes(self) -> float:
        return max(psutil.Process(each.process.pid).memory_info().rss for each in self._stack.workers) / 2**20
