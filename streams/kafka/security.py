"""TLS and SASL."""

from pydantic import BaseModel


class KafkaSecurity(BaseModel):
    pass
