"""What a backup does with each of the store's tables. Subjects' records pass through it as bytes."""

from collections.abc import Iterator

from ogive.state.stores import HOME, Table
from ogive.streams.worker.messages import Transport
from ogive.streams.worker.partition import decode_alert
from ogive.streams.worker.partitioning import partition_of_tombstone

from .archive import TablePart

# A restore makes these anew, evidence goes into the scales, and what is staged is recomputed again.
NOT_COPIED = Table.PROGRESS, Table.LAYOUT, Table.EVIDENCE, Table.STAGED
OF_NO_PARTITION = Table.SCALES, Table.SCALE_SUMMARIES, Table.REVISIONS, Table.BANKS
DATA = [table for table in Table if table not in (Table.PROGRESS, Table.LAYOUT)]


def placed(chunk: TablePart, transport: Transport) -> Iterator[tuple[int, bytes, bytes]]:
    """Each entry's partition, field and value in the new store."""
    partition_of = transport.partition_of
    for field, value in chunk.entries.items():
        if chunk.table in OF_NO_PARTITION:
            yield HOME, field, value
        elif chunk.table == Table.TOMBSTONES:
            yield partition_of_tombstone(field, transport.partitions), field, value
        elif chunk.table == Table.ALERTS:
            yield partition_of(decode_alert(value).name), field, value
        elif chunk.table == Table.UNDELIVERED:
            # As of commit 0, so that these keep their order, ahead of all that the new store will queue.
            yield partition_of(decode_alert(value).name), b"%016d.%b.%d" % (0, field, chunk.partition), value
        else:  # the field is a subject's, and may go on to name one of its pages or blocks
            yield partition_of(field.split(b"\xff")[1].decode()), field, value
