"""Finds out why Kafka cannot be used. Its clients say only that they could not bootstrap."""

import asyncio
import ssl

from aiokafka.conn import collect_hosts, create_conn
from aiokafka.errors import KafkaError, SaslAuthenticationFailed, UnsupportedSaslMechanismError
from aiokafka.protocol.metadata import MetadataRequest

from ogive.schema.kafka_security import KafkaSecurity

from .credentials import aiokafka_options


async def check_access(hosts: str, security: KafkaSecurity, seconds: float = 10) -> None:
    """Returns once any of the brokers has answered, and else raises `ConnectionError` with the cause."""
    options = aiokafka_options(security)

    async def ask(host: str, port: int) -> None:
        async with asyncio.timeout(seconds):
            connection = await create_conn(host, port, client_id="ogive", **options)
            try:
                reply = await connection.send(MetadataRequest([]))
                if not reply.brokers:  # aiokafka overlooks a refused token, and this is the only sign of it
                    raise SaslAuthenticationFailed
            finally:
                connection.close()

    attempts = [asyncio.create_task(ask(host, port)) for host, port, _ in collect_hosts(hosts)]
    causes = set()
    try:
        for attempt in asyncio.as_completed(attempts):
            try:
                return await attempt
            except (KafkaError, OSError) as error:
                causes.add(_cause(error, security))
    finally:
        for task in attempts:
            task.cancel()
        await asyncio.gather(*attempts, return_exceptions=True)
    raise ConnectionError(f"Kafka at {hosts} cannot be used: {'; '.join(sorted(causes))}")


def _cause(error: Exception, security: KafkaSecurity) -> str:
    match error:
        case SaslAuthenticationFailed() if security.mechanism == "OAUTHBEARER":
            return "it refused the token"
        case SaslAuthenticationFailed():
            return f"it refused the username or the password ({security.mechanism})"
        case UnsupportedSaslMechanismError():
            return f"it does not offer SASL {security.mechanism}; set `kafka_security.mechanism`"
        case ssl.SSLCertVerificationError():
            return f"its certificate is not trusted ({error.verify_message}); see `kafka_security.ca_file`"
        case TimeoutError():
            return "it did not answer in time"
        case KafkaError() | ssl.SSLError() | ConnectionResetError() | BrokenPipeError():
            return (
                f"it ended a connection made with {security.protocol}; "
                "check whether it wants TLS, SASL or a client certificate in `kafka_security`"
            )
    return str(error)
