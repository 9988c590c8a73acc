"""Reads of committed state, which any worker can answer for any subject."""

import asyncio
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import msgspec

from ogive.engine.cold_start.loading import is_predictable
from ogive.engine.fit.joint_solve import adopt, solver_for
from ogive.engine.fit.run_history import may_be_one_pass
from ogive.engine.reads.parties import joint_posterior
from ogive.engine.reads.scales import is_caught_up, status_of
from ogive.engine.reads.subjects import at_joint_level, history_of, results_of, summary_of, trajectory_of
from ogive.engine.scale_processor import ScaleProcessor
from ogive.formats.banks.writing import format_bank
from ogive.models.bank import Bank
from ogive.schema.access import Grant
from ogive.schema.listings import ScaleList, ScaleOverview, ScaleStatus
from ogive.schema.outputs import Alert, Decision, ItemResult, SubjectSummary, Trajectory
from ogive.schema.settings import MAX_SCALES
from ogive.state.format import key_of
from ogive.state.loading import StoredPosterior, load_subjects
from ogive.state.scale.banking import as_bank
from ogive.state.scale.joint_model import JointModelState
from ogive.state.scale.population import ability_quantiles
from ogive.state.stores import HOME, Table
from ogive.state.subject.packing import ITEMS, RESULTS, SITES, SKILLS, VERSIONS
from ogive.state.subjects import Subjects, names_of, subject_field
from ogive.streams.trajectories.smoother import Smoother, job_of
from ogive.streams.worker.bank_priors import uploaded_bank
from ogive.streams.worker.messages import BankOrder
from ogive.streams.worker.pacing import paced, viewed
from ogive.streams.worker.partition import decode_alert
from ogive.streams.worker.request_router import ANSWER_SECONDS
from ogive.streams.worker.scale_cache import read_evidence
from ogive.streams.worker.worker import Worker


class NotFoundError(LookupError):
    pass


class Queries:
    def __init__(self, worker: Worker, smoother: Smoother) -> None:
        self.worker, self._store, self._smoother = worker, worker.store, smoother
        self._solving = asyncio.Lock()  # one at a time, so that reads cannot crowd out decisions

    async def next(
        self, scale: str, subject: str, session: str | None, candidates: Sequence[str] | None
    ) -> Decision:
        subjects, slot = await self._load(scale, subject, [])
        processor = await self.processor(scale)
        if slot is None:
            return processor.current_decision(subjects, subject, session, candidates)
        given = subjects.records.heads["standing"]["next_item"].item(slot)
        if given and given not in processor.scale.items.names_by_key:
            processor = await self._complete(scale)
        decision = processor.current_decision(subjects, subject, session, candidates)
        if decision.next_item is None or key_of(decision.next_item) == given:
            return decision
        # A fresh choice must know what the subject has seen, which can be much more to read.
        subjects, _ = await self._load(scale, subject, [ITEMS, SKILLS])
        return processor.current_decision(subjects, subject, session, candidates)

    async def subject(self, scale: str, subject: str, *, solves: bool = True) -> SubjectSummary:
        """Unless it `solves`, a judged or paired subject is as the last joint solve left it."""
        subjects, slot = await self.load_history(scale, subject, [SKILLS, VERSIONS])
        processor = await self.processor(scale)
        if not processor.scale.skills.names_by_key.keys() >= set(subjects.rows(slot, SKILLS)["key"].tolist()):
            processor = await self._complete(scale)
        decision = processor.current_decision(subjects, subject, None, ())
        if subject in processor.scale.joint_model.contenders.rows:
            joint_model = await self.joint_model(scale) if solves else processor.scale.joint_model
            decision = at_joint_level(decision, joint_posterior(joint_model, subject))
        return await viewed(partial(summary_of, decision), subjects, slot, processor.scale)

    async def results(self, scale: str, subject: str, version: str) -> list[ItemResult]:
        subjects, slot = await self._load_known(scale, subject, [RESULTS])
        state = await self.worker.scales.complete(scale)
        if found := await asyncio.to_thread(results_of, subjects, slot, state, version):
            return found
        raise NotFoundError(f"subject {subject!r} has no results for a version or step {version!r}")

    async def trajectory(self, scale: str, subject: str, ahead: Sequence[float]) -> Trajectory:
        return (await self.outlook(scale, subject))(ahead)

    async def outlook(
        self, scale: str, subject: str, *, solves: bool = True
    ) -> Callable[[Sequence[float]], Trajectory]:
        """The trajectory, as a function of the positions to forecast.

        Its posterior is the stored one if that has seen the subject's last response, and else a fresh one.
        """
        partition, state = self.worker.transport.partition_of(subject), (await self.processor(scale)).scale
        is_joint = (
            state.joint_model.is_joint or not state.responses
        )  # a scale this new may have judges unheard of
        joint_model = await self.joint_model(scale) if is_joint and solves else state.joint_model
        if is_joint and (joint := joint_posterior(joint_model, subject)):
            subjects, slot = await self._load(scale, subject, [])
            sequence = 0 if slot is None else subjects.records.heads["sequence"].item(slot)
            return partial(trajectory_of, scale, subject, sequence, joint_model.axis, joint, state)
        subjects, slot = await self.load_history(scale, subject, [])
        (stored,) = await self._store.get(partition, Table.POSTERIORS, [subject_field(scale, subject)])
        history = await viewed(history_of, subjects, slot, state)
        sequence, axis, _ = job = job_of(subjects, slot, history)
        if stored is None or StoredPosterior.from_bytes(stored).sequence != sequence:
            (stored,), _ = await self._smoother.smooth([job], state.fitted["dynamics"])
        posterior = StoredPosterior.from_bytes(stored).posterior
        return partial(trajectory_of, scale, subject, sequence, axis, posterior, state, history=history)

    async def joint_model(self, scale: str) -> JointModelState:
        """A scale's parties, solved on every response that is committed."""
        state = await self.worker.scales.complete(scale)
        if state.joint_model.responses > state.joint_model.solved_at:
            async with self._solving:
                adopt(
                    state,
                    await asyncio.to_thread(
                        solver_for(state.joint_model, self.worker.settings.of_scale(scale))
                    ),
                )
        return state.joint_model

    async def is_contender(self, scale: str, subject: str) -> bool:
        """Whether the scale itself holds the subject's name, as it does for those judged or paired."""
        return subject in (await self.worker.scales.complete(scale)).joint_model.contenders.rows

    async def merged(self) -> None:
        """Returns once the scales' owner has merged and stored all evidence that is committed now."""
        tables = [await self._store.read_all(each, Table.EVIDENCE) for each in self._partitions]
        async with asyncio.timeout(ANSWER_SECONDS):
            for partition, table in enumerate(tables):
                while table and any(await self._store.get(partition, Table.EVIDENCE, list(table))):
                    await asyncio.sleep(0.1)

    async def alert(self, alert_id: str, grant: Grant) -> Alert:
        """An alert on a scale outside the grant is as good as absent."""
        fields = [alert_id.encode()]
        for (found,) in await asyncio.gather(
            *(self._store.get(each, Table.ALERTS, fields) for each in self._partitions)
        ):
            if found and grant.covers((alert := decode_alert(found)).scale):
                return alert
        raise NotFoundError(f"there is no alert {alert_id!r}")

    async def scales(self, grant: Grant, search: str, offset: int, limit: int) -> ScaleList:
        """Those of the grant that have `search` in their name, in order of name."""
        stored = sorted(map(bytes.decode, await self._store.read_all(HOME, Table.REVISIONS)))
        names = [name for name in stored if grant.covers(name) and search.lower() in name.lower()]
        return ScaleList(len(names), [await self.overview(name) for name in names[offset : offset + limit]])

    async def status(self, name: str) -> ScaleStatus:
        waiting = await read_evidence(self._store, len(self._partitions))
        is_merged = not any(name in evidence for _, _, evidence in waiting)
        (revision,) = await self._store.get(HOME, Table.REVISIONS, [name.encode()])
        settings = self.worker.settings
        if is_merged and not revision and name != "default" and name not in settings.scales:
            raise NotFoundError(f"there is no scale {name!r}")
        scale = await self.worker.scales.complete(name)
        is_settled = is_merged and is_caught_up(scale, settings)
        if is_settled:
            await self.worker.scales.refresh()  # for the reads that will follow
        return status_of(name, scale, settings, is_settled=is_settled)

    async def summaries(self, scale: str, partition: int, fields: Sequence[bytes]) -> list[SubjectSummary]:
        """Of many subjects at once. Those that are judged or paired are as the last joint solve left them."""
        subjects = Subjects()
        processor = await self.processor(scale)
        state = processor.scale
        lists = [SKILLS, VERSIONS, SITES, RESULTS]
        slots = await load_subjects(self._store, partition, fields, subjects, lists)
        heads = subjects.records.heads
        slots = [slot for slot in slots if heads["sequence"][slot]]
        names = [names_of(subjects.fields[slot])[1] for slot in slots]
        found = []
        async for slot, decision in paced(
            zip(slots, processor.current_decisions(subjects, names), strict=True)
        ):
            if may_be_one_pass(heads[slot], state):
                with suppress(NotFoundError):
                    found.append(await self.subject(scale, decision.subject, solves=False))
                continue
            joint = joint_posterior(state.joint_model, decision.subject)
            found.append(
                await viewed(partial(summary_of, at_joint_level(decision, joint)), subjects, slot, state)
            )
        return found

    async def overview(self, name: str) -> ScaleOverview:
        scale = (await self.processor(name)).scale
        counts = scale.population["subjects"][0]
        spread = ability_quantiles(counts, (0.1, 0.5, 0.9)) if counts.sum() > 0 else []
        return ScaleOverview(
            name,
            scale.responses,
            int(counts.sum()),
            len(scale.items) - 1,
            *(round(float(x), 3) for x in spread),
        )

    async def bank(self, scale: str) -> bytes:
        bank, extra = as_bank(await self.worker.scales.complete(scale))
        if not len(bank):
            raise NotFoundError(f"scale {scale!r} has no items")
        return await asyncio.to_thread(format_bank, bank, extra)

    async def load_bank(self, scale: str, file: bytes, bank: Bank) -> int:
        """Leaves a bank for the scales' owner, and returns its version once this worker serves from it."""
        if is_predictable(bank):
            learned, text_model = await self.worker.scales.complete(scale), self.worker.settings.text_model
            file = await asyncio.to_thread(uploaded_bank, file, bank, learned, text_model)
        field = f"{time.time():.6f}-{secrets.token_hex(4)}".encode()
        await self._store.put_missing(
            HOME, Table.BANKS, {field: msgspec.msgpack.encode(BankOrder(scale, file))}
        )
        async with asyncio.timeout(2 * ANSWER_SECONDS):
            while await self._store.get(HOME, Table.BANKS, [field]) != [None]:
                await asyncio.sleep(0.2)
        await self.worker.scales.refresh()
        return (await self.processor(scale)).scale.bank_version

    @property
    def _partitions(self) -> range:
        return range(self.worker.transport.partitions)

    async def processor(self, scale: str) -> ScaleProcessor:
        scales = self.worker.scales
        await scales.ensure([scale])
        if scale not in scales.processors:
            raise NotFoundError(f"there is no scale {scale!r}, and no room for more than {MAX_SCALES:,}")
        return scales.processors[scale]

    async def _complete(self, scale: str) -> ScaleProcessor:
        """For a subject that names an item or a skill that this worker has not heard of yet."""
        return ScaleProcessor(scale, await self.worker.scales.complete(scale), self.worker.settings)

    async def _load(self, scale: str, subject: str, lists: Sequence[int]) -> tuple[Subjects, int | None]:
        subjects, partition = Subjects(), self.worker.transport.partition_of(subject)
        slots = await load_subjects(self._store, partition, [subject_field(scale, subject)], subjects, lists)
        return subjects, slots[0] if slots else None

    async def load_history(self, scale: str, subject: str, lists: Sequence[int]) -> tuple[Subjects, int]:
        """With all that its trajectory is made from. Its items can be many, and are seldom needed."""
        subjects, slot = await self._load_known(scale, subject, [*lists, SITES, RESULTS])
        if may_be_one_pass(subjects.records.heads[slot], (await self.processor(scale)).scale):
            return await self._load_known(scale, subject, [*lists, SITES, RESULTS, ITEMS])
        return subjects, slot

    async def _load_known(self, scale: str, subject: str, lists: Sequence[int]) -> tuple[Subjects, int]:
        subjects, slot = await self._load(scale, subject, lists)
        if slot is None or not subjects.records.heads["sequence"][slot]:  # all its responses may be void
            raise NotFoundError(f"scale {scale!r} has no subject {subject!r}")
        return subjects, slot
