"""What a backup notes of the responses topic, and where reading resumes after a restore."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from aiokafka import TopicPartition

from ogive.schema.settings import Settings
from ogive.state.stores import HOME, Store, Table
from ogive.streams.kafka.access import check_access
from ogive.streams.kafka.identity import TopicIdentity, TopicLookup
from ogive.streams.kafka.store_integrity import TOPIC, watermarks_in_kafka
from ogive.streams.kafka.topics import bounds_of, consuming
from ogive.streams.worker.watermarks import Watermarks

from .archive import Manifest, Position

Start = Literal["earliest", "latest"]


class Resumption(NamedTuple):
    starts: list[tuple[int, Watermarks]]  # for each partition
    remark: str


async def describe_source(
    settings: Settings, store: Store, positions: Sequence[Position]
) -> tuple[str | None, bool]:
    """The id of the topic that the positions lie in, if it is there, and whether all of it has been read."""
    await check_access(settings.kafka or "", settings.kafka_security)
    topic_id, count = await _describe(settings)
    (stored,) = await store.get(HOME, Table.PROGRESS, [TOPIC])
    if count < len(positions) or (stored and TopicIdentity.from_bytes(stored).topic_id != topic_id):
        return None, False
    bounds = await bounds_of(settings, range(count))
    offsets = [each.offset for each in positions] + [each.first for each in bounds[len(positions) :]]
    if any(offset > each.end for offset, each in zip(offsets, bounds, strict=True)):
        return None, False
    async with consuming(settings) as consumer:
        for number, (offset, (first, end)) in enumerate(zip(offsets, bounds, strict=True)):
            consumer.assign([place := TopicPartition(settings.responses_topic, number)])
            consumer.seek(place, max(offset, first))
            while await consumer.position(place) < end:  # transactions leave offsets that hold no record
                if await consumer.getmany(timeout_ms=100, max_records=1):
                    return topic_id, False
    return topic_id, True


def check_nothing_is_left(manifest: Manifest) -> None:
    if not manifest.is_complete:
        raise ValueError(
            f"{manifest.source} may hold responses that the backup does not count, which would be lost. "
            "Stop the senders, let the workers catch up and back up again; or give --abandon-unread"
        )


async def resumption(
    settings: Settings, manifest: Manifest, partitions: int, start: Start | None, abandons_unread: bool
) -> Resumption:
    name, bounds = settings.responses_topic, await bounds_of(settings, range(partitions))
    topic_id, _ = await _describe(settings)
    is_same = topic_id is not None and topic_id == manifest.topic_id
    if not abandons_unread and not (is_same and partitions == len(manifest.positions)):
        check_nothing_is_left(manifest)
    if not is_same:
        if start is None and any(each.first < each.end for each in bounds):
            raise ValueError(
                f"{name} holds records, and is not the topic that the backup was read from. Give "
                "--start earliest if the backup counts none of them, or --start latest if it counts them all"
            )
        offsets = [each.end if start == "latest" else each.first for each in bounds]
        remark = f"Reading starts at the {'end' if start == 'latest' else 'beginning'} of {name}."
        return Resumption([(offset, Watermarks(None, offset, offset)) for offset in offsets], remark)

    if start:
        raise ValueError(f"the backup knows how far {name} had been read, so --start does not apply")
    earlier, starts = await watermarks_in_kafka(settings, partitions), []
    added = [Position(0, None)] * (partitions - len(manifest.positions))
    for number, (position, (first, _)) in enumerate(zip(manifest.positions + added, bounds, strict=True)):
        if position.offset < first and not abandons_unread:
            raise ValueError(
                f"{name}:{number} has dropped offsets {position.offset} to {first - 1}, which came after the "
                "backup. Use a later backup, or give --abandon-unread"
            )
        offset, sent = max(position.offset, first), earlier.get(number, Watermarks(None, 0, 0))
        origin = None if added else position.origin  # subjects have moved, so the topic's order is lost
        starts.append((offset, Watermarks(origin, max(offset, sent.published), max(offset, sent.delivered))))
    return Resumption(starts, f"Reading resumes in {name} where the backup left off.")


async def _describe(settings: Settings) -> tuple[str | None, int]:
    """The topic's id and its count of partitions."""
    lookup = TopicLookup(settings)
    try:
        identity = await lookup.identify()
    finally:
        await lookup.close()
    return identity.topic_id, identity.partitions
