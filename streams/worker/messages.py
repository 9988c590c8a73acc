"""What passes between a transport (Kafka, or channels in one process) and the partitions."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct

from ogive.engine.history.folding import Fold
from ogive.engine.history.recompute import RecomputedParty
from ogive.models.compiled import Array
from ogive.schema.corrections import CorrectionMessage
from ogive.schema.outputs import Verdict

Topic = Literal["responses", "decisions", "alerts", "rejected"]

Action = Literal[
    "erase",
    "expire",  # erase, unless the subject has answered since
    "redact",  # take an erased subject's outputs off an alert
    "forget",  # take an erased opponent out of the subject's history
    "trim",  # take an erased subject's responses out of it
    "accept",
    "close",  # an idle run
    "verdict",
    "promise",  # register a forecast
    "correct",
    "adopt",  # what a recomputation has staged
]


class ReplyTo(Struct, array_like=True, gc=False):
    """Marks a record that came over HTTP, where someone waits for its answer."""

    worker: str
    request: int
    index: int
    is_command: bool = False


class Command(Struct):
    """Travels like a response, so that it takes effect in order, in the worker that owns the subject."""

    action: Action
    scale: str
    subject: str
    alert: str = ""  # to accept, or to redact
    erased: str = ""  # the subject to redact, or to forget
    is_contender: bool = False  # to erase; the worker that owns it may not have heard of that yet
    sequence: int = 0  # at which to close the subject's run or let it expire; a later response calls that off
    due: float = 0.0  # of a forecast to register
    verdict: Verdict | None = None  # on the party that `subject` names
    correction: CorrectionMessage | None = None
    positions: list[int] = []  # of the responses to trim from the subject's history
    staged: str = ""  # the field of what is to be adopted


def command_for(message: CorrectionMessage) -> Command:
    """It goes to the subject that it corrects, if there is one, which is then measured again at once."""
    subject = message.correction.where.subject if message.correction else None
    return Command("correct", message.scale, subject or "", correction=message)


class BankOrder(Struct):
    """A bank that waits in the store until the owner of the scales loads it."""

    scale: str
    file: bytes


class Staged(Struct):
    """What a recomputation has for some parties of one partition. It is too large for a record of Kafka."""

    position: int  # up to which the partition's histories were read
    parties: list[RecomputedParty] = []
    folds: list[Fold] = []

    def names(self) -> list[str]:
        return [party.name for party in self.parties] + [fold.name for fold in self.folds]


class OpenRun(Struct, array_like=True):
    sequence: int
    last_heard: float


class Answer(Struct, array_like=True, gc=False):
    request: int
    index: int
    status: int
    body: bytes


class Fetch(NamedTuple):
    """Consecutive records of one partition."""

    partition: int
    values: list[bytes]
    arrivals: Array  # Unix seconds
    offsets: Sequence[int]
    reply_tos: dict[int, ReplyTo]  # by row
    topic_id: str | None = None  # Kafka's own, which a topic made anew under the same name does not share

    def part(self, start: int, end: int) -> "Fetch":
        reply_tos = {row - start: reply_to for row, reply_to in self.reply_tos.items() if start <= row < end}
        return Fetch(
            self.partition,
            self.values[start:end],
            self.arrivals[start:end],
            self.offsets[start:end],
            reply_tos,
            self.topic_id,
        )


class OutgoingRecords(Struct, array_like=True):
    topic: Topic
    partition: int
    keys: list[bytes]
    values: list[bytes]


class Submission(NamedTuple):
    subject: str
    value: bytes
    reply_to: ReplyTo


class Transport(Protocol):
    partitions: int
    publishes: bool

    @property
    def is_reading(self) -> bool: ...

    def partition_of(self, subject: str) -> int: ...

    async def submit(self, submissions: Sequence[Submission]) -> None:
        """Puts records on their partitions, in order."""

    async def publish(self, outbox: Sequence[OutgoingRecords]) -> None:
        """Returns once all of them are safely written."""

    async def answer(self, worker: str, answers: list[Answer]) -> None:
        """Passes answers to another worker, if it is still there."""
