"""Finds the service's topics, and creates those that are missing."""

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import KafkaError, TopicAlreadyExistsError, for_code

from ..service.messages import Topic
from ..settings import Settings

_MOST_REPLICAS = 3


def topic_names(settings: Settings) -> dict[Topic, str]:
    return {
        "responses": settings.responses_topic,
        "decisions": settings.decisions_topic,
        "alerts": settings.alerts_topic,
        "rejected": settings.rejected_topic,
    }


async def ensure_topics(settings: Settings) -> None:
    """Asks to create nothing that exists, so the service also runs without that right."""
    if len(set(topic_names(settings).values())) < len(topic_names(settings)):
        raise ValueError("the topics of responses, decisions, alerts and rejections must all differ")
    admin = AIOKafkaAdminClient(
        bootstrap_servers=settings.kafka, client_id="ogive", request_timeout_ms=10_000
    )
    try:
        await admin.start()
        existing = set(await admin.list_topics())
        if missing := [name for name in topic_names(settings).values() if name not in existing]:
            replicas = min(len((await admin.describe_cluster())["brokers"]), _MOST_REPLICAS)
            reply = await admin.create_topics(
                [NewTopic(name, settings.partitions, replicas) for name in missing]
            )
            for name, code, *_ in reply.topic_errors:
                if code not in (0, TopicAlreadyExistsError.errno):
                    raise OSError(
                        f"topic {name} does not exist and could not be created: {for_code(code).__name__}"
                    )
    except KafkaError as error:
        raise OSError(f"Kafka at {settings.kafka} cannot be used: {error}") from None
    finally:
        await admin.close()
