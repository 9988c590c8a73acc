"""The subjects that have metrics of their own. The worker that owns a subject's partition exports them."""

import asyncio
import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from weakref import WeakKeyDictionary, ref

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from ogive.schema.outputs import SubjectSummary
from ogive.state.scale.scale import Scale
from ogive.state.stores import HOME, Table
from ogive.state.subjects import names_of, subject_field
from ogive.streams.queries.queries import Queries
from ogive.streams.worker.metrics import OTHER_SCALES, Series, counter, gauge
from ogive.streams.worker.partition import Partition
from ogive.streams.worker.worker import Worker

from .subject_metrics import busiest_skills, read_subject, rest_after

FEW_SUBJECTS = 50  # a scale with no `watch` setting and no more than these has them all watched
MAX_WATCHED = 1000  # over all scales, and shared evenly among the partitions
_REREAD_SECONDS = 60.0
_IDLE_RESPONSES_PER_SECOND = 500

Names = tuple[str, str]  # of a scale and a subject


@dataclass
class _Watch:
    summary: SubjectSummary | None = None
    read_at: float = -math.inf
    read_on: ref[Scale] | None = None  # each merge of new responses gives the worker another copy

    def is_due(self, scale: Scale, responses: int | None) -> bool:
        """An idle subject moves only with its scale or with time, so a long record is then read seldom."""
        seen, age = self.summary.responses if self.summary else 0, time.monotonic() - self.read_at
        may_have_moved = self.read_on != ref(scale) or age > _REREAD_SECONDS
        return responses not in (None, seen) or (may_have_moved and age > seen / _IDLE_RESPONSES_PER_SECOND)


@dataclass
class _Watches:
    """Those of one claim on a partition."""

    by_names: dict[Names, _Watch] = field(default_factory=dict)
    known: dict[str, set[str]] = field(default_factory=dict)  # the subjects of each scale that has few


class WatchList(Collector):
    def __init__(self, worker: Worker, queries: Queries) -> None:
        self._worker, self._queries = worker, queries
        self._watches = WeakKeyDictionary[Partition, _Watches]()
        for name in worker.settings.scales:
            worker.metrics.label(name)  # before any other scale can take the last label
        worker.metrics.on_erased = self._forget
        worker.metrics.registry.register(self)

    async def refresh(self) -> float:
        """Chooses whom to watch, and reads those who may have changed. Returns the seconds to rest."""
        scales, partitions = await self._scales(), list(self._worker.partitions.values())
        read = await asyncio.gather(*(self._refresh(partition, scales) for partition in partitions))
        return rest_after(summary for summaries in read for summary in summaries)

    async def _scales(self) -> dict[str, Scale]:
        """The stored scales that have a label, and first those with a list of their own."""
        worker = self._worker
        stored = sorted(map(bytes.decode, await worker.store.read_all(HOME, Table.REVISIONS)))
        watches = {
            name: worker.settings.of_scale(name).watch
            for name in stored
            if worker.metrics.label(name) != OTHER_SCALES
        }
        names = [name for name, watch in watches.items() if watch]
        names += [name for name, watch in watches.items() if watch is None]
        await worker.scales.ensure(names)
        processors = worker.scales.processors
        return {name: processors[name].scale for name in names if name in processors}

    async def _refresh(self, partition: Partition, scales: dict[str, Scale]) -> list[SubjectSummary | None]:
        watches, read = self._watches.setdefault(partition, _Watches()), []
        chosen = [
            (name, subject)
            for name, scale in scales.items()
            for subject in await self._choose(partition, name, scale)
        ]
        room = max(MAX_WATCHED // self._worker.transport.partitions, 1)
        watches.by_names = {names: watches.by_names.get(names) or _Watch() for names in islice(chosen, room)}
        for names, watch in list(watches.by_names.items()):
            if watch.is_due(scale := scales[names[0]], _responses_in_cache(partition, names)):
                watch.summary = await read_subject(self._queries, *names)
                watch.read_at, watch.read_on = time.monotonic(), ref(scale)
                read.append(watch.summary)
        return read

    async def _choose(self, partition: Partition, name: str, scale: Scale) -> list[str]:
        worker, known = self._worker, self._watches[partition].known
        if (listed := worker.settings.of_scale(name).watch) is not None:
            return [each for each in listed if worker.transport.partition_of(each) == partition.number]
        if scale.population["subjects"].sum() > FEW_SUBJECTS:
            known.pop(name, None)
            return []
        if name not in known:
            prefix = subject_field(name, "")
            stored = await worker.store.sample(partition.number, Table.SUBJECTS, prefix, FEW_SUBJECTS)
            known[name] = {names_of(each)[1] for each in stored}
        known[name].update(islice(partition.subjects.slots.get(name, ()), FEW_SUBJECTS))
        return sorted(known[name])[:FEW_SUBJECTS]

    def _forget(self, erased: Iterable[bytes]) -> None:
        """A reading that is under way then ends in a watch that is no longer on the list."""
        for scale, subject in map(names_of, erased):
            for watches in self._watches.values():
                watches.by_names.pop((scale, subject), None)
                watches.known.get(scale, set()).discard(subject)

    def _summaries(self) -> dict[tuple[str, ...], SubjectSummary]:
        """There are none in a rebalance, when the next owner may already export them."""
        return {
            names: watch.summary
            for partition, watches in self._watches.items()
            if self._worker.transport.is_reading and not partition.is_lost
            for names, watch in watches.by_names.items()
            if watch.summary
        }

    def collect(self) -> Iterator[Metric]:
        summaries, labels = self._summaries(), ["scale", "subject"]
        for family, name, part, about in (
            (gauge, "ability", "theta", "A watched subject's current ability, in logits."),
            (gauge, "ability_se", "se", "The standard error of that ability."),
            (counter, "responses", "responses", "A watched subject's responses, errors included."),
            (counter, "errors", "errors", "Its responses that reported an error."),
        ):
            series: Series = {names: getattr(summary, part) for names, summary in summaries.items()}
            yield family(f"subject_{name}", about, labels, series)
        processors = self._worker.scales.processors
        busiest = {
            name: busiest_skills(processors[name].scale)
            for name in processors.keys() & {summary.scale for summary in summaries.values()}
        }
        skills: Series = {
            (*names, skill): summary.skills[skill].theta
            for names, summary in summaries.items()
            for skill in busiest.get(summary.scale, ())
            if skill in summary.skills
        }
        about = "A watched subject's ability on one skill, in logits."
        yield gauge("subject_skill_ability", about, [*labels, "skill"], skills)


def _responses_in_cache(partition: Partition, names: Names) -> int | None:
    slot = partition.subjects.slot_of(*names)
    return None if slot is None else int(partition.subjects.records.heads["sequence"][slot])
