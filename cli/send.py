"""`ogive send`: streams files to a running service."""

import gc
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from .terminal import (
    Config,
    Files,
    Kafka,
    MaxScore,
    Metric,
    MinScore,
    Scale,
    Step,
    Subject,
    Url,
    Version,
    client_for,
    err,
    out,
    overrides_of,
    progress_bar,
    reporting_bad_input,
    telling_runs,
)

if TYPE_CHECKING:
    from ogive.streams.client import Client, KafkaClient
    from ogive.streams.client.upload import Sent


def send(
    files: Files,
    url: Url = None,
    kafka: Kafka = None,
    subject: Subject = None,
    version: Version = None,
    step: Step = None,
    scale: Scale = None,
    metric: Metric = None,
    min_score: MinScore = None,
    max_score: MaxScore = None,
    config: Config = None,
) -> None:
    """Stream files to a running service, over HTTP or through Kafka.

    Rows that were sent before count once, so a file may repeat or overlap earlier ones. Bad rows are listed,
    the rest are sent, and the exit code is then 1.
    """
    from ogive.streams.client.upload import upload

    gc.set_threshold(200_000)  # the producer makes a future for each record; collecting often costs an eighth
    with reporting_bad_input(), _connect(url, kafka, config) as client:
        overrides = overrides_of(
            config,
            subject=subject,
            version=version,
            step=step,
            scale=scale,
            metric=metric,
            min_score=min_score,
            max_score=max_score,
        )
        tell = telling_runs()
        uploads = [(file, upload(client, file, overrides, tell)) for file in files]
        bad_rows = sum(_follow(file, chunks) for file, chunks in uploads)
    if bad_rows:
        raise typer.Exit(1)


def _connect(url: str | None, kafka: str | None, config: Path | None) -> "Client | KafkaClient":
    from ogive.schema.settings import load_settings
    from ogive.streams.client import KafkaClient

    if url and kafka:
        raise ValueError("give --url or --kafka, not both")
    settings = load_settings(config=config, url=url, kafka=kafka)
    if settings.kafka and not url:
        return KafkaClient(
            settings.kafka,
            responses_topic=settings.responses_topic,
            security=settings.kafka_security,
        )
    return client_for(settings)


def _follow(file: Path, chunks: "Iterable[Sent]") -> int:
    """Shows a file's progress and its bad rows, and returns how many those were."""
    good = 0
    bad = 0
    statuses = Counter[str | None]()
    with progress_bar() as bar:
        task = bar.add_task(file.name, total=1)
        for sent in chunks:
            if sent.faults:
                err.print("\n".join(f"{file}:{row}: {why}" for row, why in sorted(sent.faults.items())))
            good += sent.responses
            bad += len(sent.faults)
            statuses += sent.statuses
            bar.update(task, completed=sent.progress)
    summary = f"{file}: sent {_count(good, 'response')}"
    if statuses:
        summary += (
            f": {statuses['new']:,} new, {statuses['repeat']:,} repeated, {statuses['replaced']:,} replaced"
        )
    if statuses["voided"]:
        summary += f", {statuses['voided']:,} void or erased"
    out.print(f"{summary}; {_count(bad, 'row')} could not be used" if bad else summary)
    return bad


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
