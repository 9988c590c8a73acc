"""The baseline: a Faust agent as the tutorials write it, with Redis GET and SET, and no modelling.

Usage: python -m benchmarks.textbook KAFKA REDIS INPUT_TOPIC OUTPUT_TOPIC
"""

import sys
from tempfile import TemporaryDirectory

import faust
from redis.asyncio import Redis

STATE_BYTES = 450


class Response(faust.Record):
    subject: str
    score: float
    item: str
    id: str
    skill: str
    scale: str
    time: float


class Decision(faust.Record):
    subject: str
    id: str
    sequence: int


def main(hosts: str, redis_url: str, source: str, target: str, folder: str) -> None:
    app = faust.App(
        source, broker=f"kafka://{hosts}", web_enabled=False, datadir=folder, topic_disable_leader=True
    )
    responses, decisions = (
        app.topic(source, key_type=bytes, value_type=Response),
        app.topic(target, key_type=bytes),
    )
    redis = Redis.from_url(redis_url)

    @app.agent(responses)
    async def count(stream):
        async for response in stream:
            key = f"{source}:{response.subject}"
            sequence = int(await redis.get(key) or 0) + 1
            await redis.set(key, b"%0*d" % (STATE_BYTES, sequence))
            await decisions.send(
                key=response.subject.encode(), value=Decision(response.subject, response.id, sequence)
            )

    faust.Worker(app, loglevel="info").execute_from_commandline()


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(*sys.argv[1:], scratch)
