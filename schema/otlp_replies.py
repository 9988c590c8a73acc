"""The service's reply to an OTLP export, as OTLP's JSON has it."""

from msgspec import Struct


class PartialSuccess(Struct, rename="camel", omit_defaults=True):
    """How many evaluations could not be used, and why the first could not. The others have counted."""

    error_message: str
    rejected_log_records: str | None = None  # OTLP writes its counts as text
    rejected_spans: str | None = None


class Exported(Struct, rename="camel", omit_defaults=True):
    """The reply to an OTLP export. It is empty if every evaluation has counted."""

    partial_success: PartialSuccess | None = None
