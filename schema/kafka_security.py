"""How every client of Kafka encrypts its connections and says who it is."""

import ssl
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, SecretStr, model_validator


class KafkaSecurity(BaseModel):
    """TLS is on as soon as anything is set, unless `tls` is false. The broker's name is always checked.

    >>> KafkaSecurity().protocol, KafkaSecurity(username="ogive", password="secret").protocol
    ('PLAINTEXT', 'SASL_SSL')
    """

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    tls: bool | None = None
    ca_file: Path | None = None  # in place of the machine's authorities
    cert_file: Path | None = None
    key_file: Path | None = None  # unless `cert_file` holds the key too
    key_password: SecretStr | None = None
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    username: str | None = None
    password: SecretStr | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.username) != bool(self.password) or (self.mechanism != "PLAIN" and not self.username):
            raise ValueError("SASL needs both `username` and `password`")
        if (self.key_file or self.key_password) and not self.cert_file:
            raise ValueError("a key needs its `cert_file`")
        if self.tls is False and (self.ca_file or self.cert_file):
            raise ValueError("certificates are given, and `tls` is false")
        return self

    @property
    def uses_tls(self) -> bool:
        return bool(self.ca_file or self.cert_file or self.username) if self.tls is None else self.tls

    @property
    def protocol(self) -> str:
        return ("SASL_" if self.username else "") + ("SSL" if self.uses_tls else "PLAINTEXT")

    def client_options(self) -> dict[str, Any]:
        """Keywords for any client of aiokafka or kafka-python, which name them alike."""
        options: dict[str, Any] = {"security_protocol": self.protocol, "ssl_context": self._context()}
        if self.password:
            options["sasl_mechanism"], options["sasl_plain_username"] = self.mechanism, self.username
            options["sasl_plain_password"] = self.password.get_secret_value()
        return options

    def _context(self) -> ssl.SSLContext | None:
        if not self.uses_tls:
            return None
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise ValueError(f"`kafka_security.ca_file` {self.ca_file}: {error.strerror}") from None
        if self.cert_file:
            # With no password at all, OpenSSL would ask for one on the terminal.
            password = self.key_password.get_secret_value() if self.key_password else ""
            try:
                context.load_cert_chain(self.cert_file, self.key_file, password)
            except OSError as error:
                raise ValueError(
                    f"`kafka_security.cert_file` {self.cert_file} cannot be used with its `key_file` and "
                    f"`key_password`: {error.strerror}"
                ) from None
        return context
