"""`ogive demo`: simulated learners and judged models, streamed into the embedded service."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .terminal import (
    REPORT,
    OutFolder,
    Seed,
    check_folder,
    out,
    progress_bar,
    reporting_bad_input,
    run_async,
    waiting,
)

if TYPE_CHECKING:
    from ogive.streams.client import Client

    from .demo_world import World

_WATCHING_PAUSE = 1.5  # seconds for each simulated week or day


def demo(
    folder: OutFolder = Path("ogive-demo"),
    seed: Seed = 0,
    watch: Annotated[
        bool, typer.Option("--watch", help="Stream slowly, and serve the live page until Ctrl-C.")
    ] = False,
) -> None:
    """Stream a simulated school and judged models into the embedded service, and show what it finds."""
    with reporting_bad_input():
        check_folder(folder, [], [])
        run_async(_demo(folder, seed, watch))


async def _demo(folder: Path, seed: int, watch: bool) -> None:
    import asyncio
    from contextlib import AsyncExitStack, suppress
    from tempfile import TemporaryDirectory

    from ogive.formats.banks.writing import write_bank
    from ogive.schema.settings import ScaleSettings, Settings
    from ogive.streams.server import serving

    from .demo_world import World
    from .replay import replay_into

    world, bank, log = World(seed), folder / "school-bank.csv", folder / "responses.jsonl"
    folder.mkdir(parents=True, exist_ok=True)
    write_bank(world.bank, bank)
    async with AsyncExitStack() as stack:
        data = Path(stack.enter_context(TemporaryDirectory()))
        # Built without the environment, which may point at a real service.
        settings = Settings.model_construct(port=0, data=data, scales={"school": ScaleSettings(bank=bank)})
        with waiting():
            running = await stack.enter_async_context(serving(settings))
        if watch:
            out.print(f"Watch it at {settings.public_url}")
        await asyncio.to_thread(_stream_and_show, world, settings.public_url, _WATCHING_PAUSE * watch)
        if watch:
            out.print(f"\nThe page stays at {settings.public_url} until Ctrl-C.")
            with suppress(asyncio.CancelledError):
                await asyncio.shield(running)
    log.write_bytes(world.log())
    replay_into(folder, [log], settings, {})
    out.print(f"\nThe responses are in {log}. Open {folder / REPORT} for the trajectories.")


def _stream_and_show(world: "World", url: str, pause: float) -> None:
    from ogive.streams.client import Client

    with Client(url) as client:
        with progress_bar() as bar:
            for week in bar.track(range(world.WEEKS), description="A school's weekly tests"):
                world.sit_test(client, week)
                time.sleep(pause)
            for day in bar.track(range(world.DAYS), description="Judged model traffic"):
                world.serve_traffic(client, day)
                time.sleep(pause)
            while not all(client.scale(name).settled for name in ("school", "models")):
                time.sleep(0.1)
        _show_school(world, client)
        _show_models(world, client)


def _show_school(world: "World", client: "Client") -> None:
    import numpy as np
    from rich.table import Table

    from ogive.models.likelihood import Z95

    found = [client.subject(name, "school") for name in world.learners]
    errors = np.array([summary.theta for summary in found]) - world.learner_abilities(world.WEEKS - 1)
    covered = np.mean(np.abs(errors) < Z95 * np.array([summary.se for summary in found]))
    tests = f"a {world.TEST_LENGTH}-item adaptive test in each of {world.WEEKS} weeks"
    out.print(f"\nSchool: {len(found)} learners took {tests}.")
    table = Table("learner", "true ability", "measured", "next item")
    for summary, error in list(zip(found, errors, strict=True))[:4]:
        measured = f"{summary.theta:+.2f} ± {Z95 * summary.se:.2f}"
        table.add_row(
            summary.subject,
            f"{summary.theta - error:+.2f}",
            measured,
            client.next(summary.subject, "school").next_item,
        )
    out.print(table)
    typical = np.sqrt(np.mean(errors**2))
    out.print(f"Typical error: {typical:.2f} logits. The interval holds the truth for {covered:.0%}.")


def _show_models(world: "World", client: "Client") -> None:
    out.print(f"\nModels: three judges graded four models for {world.DAYS} days, one output in five twice.")
    out.print("Every model's raw score fell. Was it the model or the judge?")
    alerts, stories = client.alerts("models", "firing"), world.stories()
    for name, truth in stories.items():
        if own := [each for each in reversed(alerts) if each.name == name]:
            out.print(f"{name}, which {truth}:")
            for each in own:
                out.print(f"  {each.kind} since {(each.since or '')[:10]}: {each.message}")
        else:
            out.print(f"{name}, which {truth}: no alert")
