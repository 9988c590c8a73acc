"""`ogive correct`: voids, rescores, merges or renames responses that a running service has taken."""

import time
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .terminal import Config, Url, client_for, out, progress_bar, reporting_bad_input

if TYPE_CHECKING:
    from ogive.schema.corrections import CorrectionRecord
    from ogive.streams.client import Client

_POLL_SECONDS = 0.25


class Action(StrEnum):
    VOID = "void"
    RESCORE = "rescore"
    MERGE = "merge"
    RENAME = "rename"
    LIST = "list"
    UNDO = "undo"


def _where(about: str, metavar: str = "NAME") -> Any:
    return typer.Option(help=about, metavar=metavar, rich_help_panel="Which responses")


def _change(about: str, metavar: str = "NAME") -> Any:
    return typer.Option(help=about, metavar=metavar, rich_help_panel="What to change")


def correct(
    action: Annotated[Action, typer.Argument(help="What to do.")],
    correction_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="The correction to undo.")
    ] = None,
    scale: Annotated[str, typer.Option(help="The scale of the responses.")] = "default",
    subject: Annotated[str | None, _where("Those of this subject.")] = None,
    response_id: Annotated[
        str | None, typer.Option("--id", help="The one with this id.", rich_help_panel="Which responses")
    ] = None,
    item: Annotated[str | None, _where("Those to this item.")] = None,
    skill: Annotated[str | None, _where("Those with this skill.")] = None,
    version: Annotated[str | None, _where("Those of this version.")] = None,
    step: Annotated[float | None, _where("Those of this training step.", "N")] = None,
    session: Annotated[str | None, _where("Those of this session.")] = None,
    judge: Annotated[str | None, _where("Those that this judge graded.")] = None,
    tag: Annotated[str | None, _where("Those with this tag.", "TAG")] = None,
    since: Annotated[str | None, _where("Those from this time on.", "TIME")] = None,
    until: Annotated[str | None, _where("Those before this time.", "TIME")] = None,
    score: Annotated[list[str] | None, _change("For rescore: a new score. Repeat it.", "OLD=NEW")] = None,
    choice: Annotated[list[str] | None, _change("For rescore: a right option. Repeat it.", "OPTION")] = None,
    into: Annotated[str | None, _change("For merge: the subject that gets the responses.")] = None,
    to: Annotated[str | None, _change("For rename: the new name.")] = None,
    reason: Annotated[str | None, typer.Option(help="A note for the record.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count the responses.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Return once all results have followed.")] = False,
    url: Url = None,
    config: Config = None,
) -> None:
    """Correct responses that a running service has taken, list the corrections, or undo one.

    ogive correct void --subject s4 --session monday

    ogive correct rescore --item q7 --score 0=1 --score 1=0

    ogive correct merge --subject ada2 --into ada

    ogive correct rename --skill fractions --to "Fractions I"
    """
    from ogive.schema.settings import load_settings

    filters = {"subject": subject, "id": response_id, "item": item, "skill": skill, "version": version}
    filters |= {"session": session, "judge": judge, "tag": tag, "since": since, "until": until}
    where = _given({**filters, "step": step})
    with reporting_bad_input(), client_for(load_settings(config=config, url=url)) as client:
        details = {"scores": _score_map(score), "choice": choice, "into": into, "to": to, "reason": reason}
        details = _given({**details, "dry_run": dry_run or None})
        if (action == Action.UNDO) != (correction_id is not None):
            raise ValueError("`undo` needs the id of a correction, and no other action takes one")
        if action in (Action.LIST, Action.UNDO) and (where or details):
            raise ValueError(f"`{action}` takes no --{min(where | details).replace('_', '-')}")
        if action == Action.LIST:
            out.print(
                "\n".join(map(_line, client.corrections(scale))) or f"Scale {scale} has no corrections."
            )
        elif correction_id:
            out.print(_line(client.undo(correction_id, scale)))
        else:
            _tell(client.correct({"action": action.value, "where": where, **details}, scale))
        if wait:
            _wait_until_settled(client, scale)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _score_map(pairs: list[str] | None) -> dict[str, float] | None:
    scores = {}
    for pair in pairs or ():
        old, _, new = pair.partition("=")
        if old in scores:
            raise ValueError(f"--score gives the old score {old} twice")
        try:
            scores[old] = float(new)
        except ValueError:
            raise ValueError(f"--score takes an old and a new score, such as 0=1, and not {pair!r}") from None
    return scores or None


def _tell(record: "CorrectionRecord") -> None:
    from ogive.formats.text.wording import counted

    responses = counted(record.responses or 0, "response")
    if record.id is None:
        out.print(f"It would change {responses}. Nothing was changed.")
    else:
        out.print(f"Changed {responses}. To take that back: ogive correct undo {record.id}")
    if record.note:
        out.print(record.note)


def _line(record: "CorrectionRecord") -> str:
    import msgspec

    from ogive.formats.text.wording import counted

    request = msgspec.to_builtins(record.correction) or {"where": "an erased subject"}
    details = {name: value for name, value in request.items() if name not in ("action", "id")}
    parts = [str(record.id), str(record.time), record.action, msgspec.json.encode(details).decode()]
    if record.responses is not None:
        parts.append(counted(record.responses, "response"))
    if record.by:
        parts.append(f"by {record.by}")
    if record.undone_time:
        parts.append(f"undone {record.undone_time}")
    if record.note:
        parts.append(record.note)
    return "  ".join(parts)


def _wait_until_settled(client: "Client", scale: str) -> None:
    with progress_bar() as bar:
        bar.add_task("recomputing", total=None)
        while not client.scale(scale).settled:
            time.sleep(_POLL_SECONDS)
