"""`ogive backup` and `ogive restore`: move everything that the service has stored."""

from collections.abc import Callable, Coroutine
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .terminal import BankFile, Config, Data, Kafka, Redis, out, progress_bar, reporting_bad_input, run_async

if TYPE_CHECKING:
    from ogive.schema.settings import Settings
    from ogive.streams.backup.saving import BackupSummary

Prefix = Annotated[str | None, typer.Option(help="Of the store's keys in Redis.", show_default="ogive")]
Topic = Annotated[str | None, typer.Option(help="The responses topic.", show_default="ogive.responses")]


class Start(StrEnum):
    EARLIEST = "earliest"
    LATEST = "latest"


def backup(
    file: Annotated[Path, typer.Argument(help="The new file.")],
    data: Data = None,
    kafka: Kafka = None,
    redis: Redis = None,
    prefix: Prefix = None,
    topic: Topic = None,
    pause: Annotated[
        bool, typer.Option("--pause", help="Have running workers wait until it is done.")
    ] = False,
    bank: BankFile = None,
    config: Config = None,
) -> None:
    """Copy the service's store into one file. Give it the settings that `ogive serve` has.

    If the service changes the store meanwhile, no file is written.
    """
    from ogive.streams.backup import back_up

    with reporting_bad_input():
        settings = _settings(prefix, topic, data=data, kafka=kafka, redis=redis, bank=bank, config=config)
        heading = f"Copied {_name_of(settings)} to {file}"
        _run(heading, lambda tell: back_up(settings, file, pauses=pause, on_progress=tell))


def restore(
    file: Annotated[Path, typer.Argument(help="What `ogive backup` wrote.")],
    data: Data = None,
    kafka: Kafka = None,
    redis: Redis = None,
    prefix: Prefix = None,
    topic: Topic = None,
    partitions: Annotated[
        int | None, typer.Option(help="For a topic that it creates.", show_default="8")
    ] = None,
    start: Annotated[
        Start | None, typer.Option(help="Where to read another topic from, if that holds records already.")
    ] = None,
    abandon_unread: Annotated[
        bool, typer.Option("--abandon-unread", help="Go on although responses after the backup are lost.")
    ] = False,
    config: Config = None,
) -> None:
    """Fill an empty store from a backup: embedded or in Redis, with any count of partitions."""
    from ogive.streams import backup as backups

    with reporting_bad_input():
        settings = _settings(
            prefix, topic, data=data, kafka=kafka, redis=redis, partitions=partitions, config=config
        )
        choices: dict[str, Any] = {"start": start and start.value, "abandons_unread": abandon_unread}
        heading = f"Restored {file} to {_name_of(settings)}"
        _run(heading, lambda tell: backups.restore(settings, file, on_progress=tell, **choices))


def _settings(prefix: str | None, topic: str | None, **flags: object) -> "Settings":
    from ogive.schema.settings import load_settings

    settings = load_settings(redis_prefix=prefix, responses_topic=topic, **flags)
    if flags["data"] and (flags["redis"] or flags["kafka"]):
        raise ValueError("give --data, or --kafka and --redis, not both")
    return settings.model_copy(update={"kafka": None, "redis": None}) if flags["data"] else settings


def _name_of(settings: "Settings") -> str:
    return f"Redis (prefix {settings.redis_prefix})" if settings.redis else str(settings.data)


def _run(
    heading: str, work: "Callable[[Callable[[float], None]], Coroutine[Any, Any, BackupSummary]]"
) -> None:
    import logging

    from ogive.state.stores import Table

    async def work_and_tell() -> None:
        with progress_bar() as bar:
            task = bar.add_task("Copying", total=1)
            counts, remark = await work(lambda share: bar.update(task, completed=share))
        tables = Table.SCALES, Table.SUBJECTS, Table.POSTERIORS, Table.ALERTS, Table.UNDELIVERED
        out.print(
            f"{heading}: {', '.join(f'{table} {counts[table]:,}' for table in tables)}. {remark}".strip()
        )

    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # its failures are raised too
    run_async(work_and_tell())
