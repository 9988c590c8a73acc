"""How every client of Kafka encrypts its connections and says who it is."""

import ssl
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, SecretStr, model_validator


class KafkaSecurity(BaseModel):
    """How to encrypt connections to Kafka, and how to sign in. The broker's name is always checked.

    Attributes:
        tls: Whether to encrypt. By default it is on as soon as a certificate or SASL is given.
        ca_file: The certificate authorities to trust, in place of the machine's.
        cert_file: The client's certificate, for mutual TLS.
        key_file: Its private key, unless `cert_file` holds that too.
        key_password: The password of an encrypted key.
        mechanism: The SASL mechanism: "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512" or "OAUTHBEARER".
        username: The SASL user. For OAUTHBEARER, the client id.
        password: That user's password. For OAUTHBEARER, the client secret.
        token_url: For OAUTHBEARER, the endpoint that grants tokens to that client.
        scope: The scope to ask `token_url` for.
        token_file: For OAUTHBEARER, in place of `token_url`: a file with a token that another program renews.
        extensions: SASL extensions to send with the token, such as `logicalCluster`.

    Raises:
        ValueError: SASL lacks an account or a source of tokens, a key lacks its certificate, or certificates
            are given while `tls` is false.

    >>> from ogive.streams import KafkaSecurity
    >>> KafkaSecurity().protocol, KafkaSecurity(username="ogive", password="secret").protocol
    ('PLAINTEXT', 'SASL_SSL')
    """

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    tls: bool | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    key_password: SecretStr | None = None
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "PLAIN"
    username: str | None = None
    password: SecretStr | None = None
    token_url: str | None = None
    scope: str | None = None
    token_file: Path | None = None
    extensions: dict[str, str] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.mechanism == "OAUTHBEARER":
            if bool(self.token_url) == bool(self.token_file):
                raise ValueError("OAUTHBEARER needs either `token_url` or `token_file`")
        elif self.token_url or self.token_file or self.scope or self.extensions:
            raise ValueError(
                "`token_url`, `token_file`, `scope` and `extensions` need the mechanism OAUTHBEARER"
            )
        needs_account = self.mechanism != "PLAIN" and not self.token_file
        if bool(self.username) != bool(self.password) or (needs_account and not self.username):
            raise ValueError("SASL needs both `username` and `password`")
        if self.token_url and self.tls is not False and not self.token_url.startswith("https://"):
            raise ValueError("`token_url` is sent the password, so it must be https:// unless `tls` is false")
        if (self.key_file or self.key_password) and not self.cert_file:
            raise ValueError("a key needs its `cert_file`")
        if self.tls is False and (self.ca_file or self.cert_file):
            raise ValueError("certificates are given, and `tls` is false")
        return self

    @property
    def uses_sasl(self) -> bool:
        """Whether clients sign in."""
        return bool(self.username or self.token_file)

    @property
    def uses_tls(self) -> bool:
        """Whether connections are encrypted."""
        return bool(self.ca_file or self.cert_file or self.uses_sasl) if self.tls is None else self.tls

    @property
    def protocol(self) -> str:
        """Kafka's `security.protocol`: PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL."""
        transport = "SSL" if self.uses_tls else "PLAINTEXT"
        return f"SASL_{transport}" if self.uses_sasl else transport

    def client_options(self) -> dict[str, Any]:
        """Gives these settings to a client of aiokafka or kafka-python, which name them alike.

        Returns:
            Keywords for the client's constructor. They hold the password as plain text. For OAUTHBEARER
            they lack the provider of tokens, which each library defines in its own way.

        Raises:
            ValueError: A certificate or a key cannot be read.

        >>> KafkaSecurity().client_options()
        {'security_protocol': 'PLAINTEXT', 'ssl_context': None}
        """
        options: dict[str, Any] = {"security_protocol": self.protocol, "ssl_context": self._context()}
        if self.uses_sasl:
            options["sasl_mechanism"] = self.mechanism
        if self.password and self.mechanism != "OAUTHBEARER":
            options["sasl_plain_username"] = self.username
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
