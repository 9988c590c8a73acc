"""What a backup does with each of the store's tables. Subjects' records pass through it as bytes."""

from collections.abc import Callable, Iterator

from ogive.state.stores import HOME, Table
from ogive.streams.worker.partition import decode_alert

from .archive import Chunk

# Made anew by a restore; and evidence goes into the scales.
NOT_COPIED = Table.PROGRESS, Table.LAYOUT, Table.EVIDENCE
OF_NO_PARTITION = Table.SCALES, Table.REVISIONS, Table.BANKS
DATA = [table for table in Table if table not in (Table.PROGRESS, Table.LAYOUT)]


def placed(chunk: Chunk, partition_of: Callable[[str], int]) -> Iterator[tuple[int, bytes, bytes]]:
    """Each entry's partition, field and value in the new store."""
    for field, value in chunk.entries.items():
        if chunk.table in OF_NO_PARTITION:
            yield HOME, field, value
        elif chunk.table == Table.ALERTS:
            yield partition_of(decode_alert(value).name), field, value
        elif chunk.table == Table.UNDELIVERED:
            # As of commit 0, so that these keep their order, ahead of all that the new store will queue.
            yield partition_of(decode_alert(value).name), b"%016d.%b.%d" % (0, field, chunk.partition), value
        else:  # the field is a subject's, and may go on to name one of its pages
            yield partition_of(field.split(b"\xff")[1].decode()), field, value
