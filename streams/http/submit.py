"""The one way by which responses that came over HTTP reach their partitions."""

import msgspec
from aiohttp import web

from ogive.schema.events import Problem, parse_responses
from ogive.streams.worker.worker import Worker

from .application import RefusalError
from .guard import grant_of


async def submit(worker: Worker, request: web.Request, raws: list[bytes], *, is_array: bool) -> list[bytes]:
    """Returns the decisions as JSON, once they are durable.

    If any response is invalid, or on a scale that the request's token is not for, none is taken.
    """

    def refused(status: int, index: int, problem: Problem) -> RefusalError:
        if is_array:
            problem.error, problem.index = f"response {index}: {problem.error}", index
        return RefusalError(status, problem)

    responses, faults = parse_responses(raws)
    if faults:
        worker.metrics.rejected.update((fault.cause,) for fault in faults.values())
        index, fault = next(iter(faults.items()))
        status = 413 if fault.cause == "too_large" else 400
        raise refused(status, index, Problem(str(fault), fault.cause, fault.field))
    if (scales := grant_of(request).scales) is not None:
        for index, response in enumerate(responses):
            if response.scale not in scales:
                message = f"this token is not for the scale {response.scale!r}"
                raise refused(403, index, Problem(message, field="scale"))
    records = [(response.subject, raw) for response, raw in zip(responses, raws, strict=True)]
    answers = await worker.router.ask(records) if records else []
    if failed := next((answer for answer in answers if answer.status != 200), None):
        raise refused(failed.status, failed.index, msgspec.json.decode(failed.body, type=Problem))
    return [answer.body for answer in answers]
