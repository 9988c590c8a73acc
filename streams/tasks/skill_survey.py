"""The mean ability on each of a scale's busiest skills, from a sample that the scales' owner reads."""

import time
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple
from weakref import WeakKeyDictionary, ref

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from ogive.schema.outputs import SubjectSummary
from ogive.state.scale.scale import Scale
from ogive.state.stores import Table
from ogive.state.subjects import names_of, subject_field
from ogive.streams.queries.queries import Queries
from ogive.streams.worker.metrics import Series, gauge
from ogive.streams.worker.worker import Worker

from .subject_metrics import busiest_skills, read_subject, rest_after

SURVEYED_SUBJECTS = 200


class _Survey(NamedTuple):
    read_on: ref[Scale]  # each merge of new responses gives the worker another copy
    means: dict[str, float]
    made_at: float


class SkillSurvey(Collector):
    def __init__(self, worker: Worker, queries: Queries) -> None:
        self._worker, self._queries = worker, queries
        self._surveys = WeakKeyDictionary[Scale, _Survey]()
        worker.metrics.registry.register(self)

    async def refresh(self) -> float:
        """Surveys scales that have changed, in turn, until it has read enough. Returns seconds to rest."""
        scales, read = self._worker.scales, list[SubjectSummary]()
        owned = {name: each for name, each in self._worker.metrics.owned_scales().items() if len(each.skills)}
        await scales.ensure(owned)
        lasts = {name: self._surveys.get(scale) for name, scale in owned.items()}
        for name, last in sorted(lasts.items(), key=lambda entry: entry[1].made_at if entry[1] else 0):
            if len(read) >= SURVEYED_SUBJECTS or name not in scales.processors:
                continue
            scale = scales.processors[name].scale
            if last is None or last.read_on() is not scale:
                sample = await self._sample(
                    name, everyone=scale.population["subjects"].sum() <= SURVEYED_SUBJECTS
                )
                self._surveys[owned[name]] = _Survey(
                    ref(scale), _means(sample, busiest_skills(scale)), time.monotonic()
                )
                read += sample
        return rest_after(read)

    async def _sample(self, scale: str, *, everyone: bool) -> list[SubjectSummary]:
        """The store gives much the same subjects each time, so chance hardly moves the mean."""
        store, partitions, sample = self._worker.store, self._worker.transport.partitions, []
        count = SURVEYED_SUBJECTS if everyone else max(SURVEYED_SUBJECTS // partitions, 1)
        for partition in range(partitions):
            for field in await store.sample(partition, Table.SUBJECTS, subject_field(scale, ""), count):
                if summary := await read_subject(self._queries, *names_of(field)):
                    sample.append(summary)
        return sample

    def collect(self) -> Iterator[Metric]:
        means: Series = {
            (name, skill): mean
            for name, scale in self._worker.metrics.owned_scales().items()
            if (survey := self._surveys.get(scale))
            for skill, mean in survey.means.items()
        }
        about = "Mean ability on a skill, in logits, over a sample of the subjects who have met it."
        yield gauge("skill_ability", about, ["scale", "skill"], means)


def _means(sample: list[SubjectSummary], skills: list[str]) -> dict[str, float]:
    thetas = {
        skill: [each.skills[skill].theta for each in sample if skill in each.skills] for skill in skills
    }
    return {skill: fmean(own) for skill, own in thetas.items() if own}
