"""`ogive serve`: runs the service."""

import logging
import signal
from typing import TYPE_CHECKING, Annotated

import typer

from .terminal import BankFile, Config, Data, Kafka, Redis, out, reporting_bad_input, run_async, waiting

if TYPE_CHECKING:
    from ogive.schema.settings import Settings

_REPEAT_SECONDS = 10


class _NoRepeats(logging.Filter):
    """While a broker is down, aiokafka says so some seventy times a second."""

    def __init__(self) -> None:
        self._last_at: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        place = record.pathname, record.lineno
        if (
            record.name.startswith(("aiokafka", "kafka"))
            and record.created < self._last_at.get(place, 0) + _REPEAT_SECONDS
        ):
            return False
        self._last_at[place] = record.created
        return True


def serve(
    port: Annotated[int | None, typer.Option(help="The HTTP port.", show_default="8000")] = None,
    host: Annotated[
        str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")
    ] = None,
    data: Data = None,
    bank: BankFile = None,
    kafka: Kafka = None,
    redis: Redis = None,
    config: Config = None,
) -> None:
    """Run the service: on Kafka and Redis if both are given, and else embedded, on a SQLite file."""
    from ogive.schema.settings import load_settings

    handler = logging.StreamHandler()
    handler.addFilter(_NoRepeats())
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s", handlers=[handler])
    logging.getLogger("Ogive").setLevel(logging.INFO)
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # until Kafka is reached: one line says why not
    with reporting_bad_input():
        settings = load_settings(
            port=port, host=host, data=data, bank=bank, kafka=kafka, redis=redis, config=config
        )
        run_async(_serve(settings))


async def _serve(settings: "Settings") -> None:
    import asyncio
    from contextlib import AsyncExitStack, suppress

    from ogive.streams.server import serving

    this = asyncio.current_task()
    assert this is not None
    signal.signal(signal.SIGTERM, lambda *_: this.get_loop().call_soon_threadsafe(this.cancel))
    with suppress(asyncio.CancelledError):
        async with AsyncExitStack() as stack:
            with waiting():
                running = await stack.enter_async_context(serving(settings))
            logging.getLogger("aiokafka").setLevel(logging.WARNING)
            out.print(f"Ogive is ready at {settings.public_url}")
            await asyncio.shield(running)  # so that HTTP drains before the agents stop
