"""The one way by which responses that came over HTTP reach their partitions."""

import msgspec
from aiohttp import web

from ..events import Problem, parse_responses
from .http import RefusalError
from .worker import Worker


async def submit(worker: Worker, request: web.Request, raws: list[bytes], *, is_array: bool) -> list[bytes]:
    """Returns the decisions as JSON, once they are durable. If any response is invalid, none is taken."""
    responses, faults = parse_responses(raws)
    if faults:
        worker.metrics.rejected.update((fault.cause,) for fault in faults.values())
        index, fault = next(iter(faults.items()))
        message = f"response {index}: {fault}" if is_array else str(fault)
        problem = Problem(message, fault.cause, fault.field, index if is_array else None)
        raise RefusalError(413 if fault.cause == "too_large" else 400, problem)
    records = [(response.subject, raw) for response, raw in zip(responses, raws, strict=True)]
    answers = await worker.exchange.ask(records) if records else []
    if failed := next((answer for answer in answers if answer.status != 200), None):
        problem = msgspec.json.decode(failed.body, type=Problem)
        problem.index = failed.index if is_array else None
        raise RefusalError(failed.status, problem)
    return [answer.body for answer in answers]
