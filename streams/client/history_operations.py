"""The methods of `Client` and `AsyncClient` that look up and correct responses."""

from collections.abc import Mapping
from typing import Any

from msgspec.json import encode

from ogive.schema.corrections import Correction, CorrectionRecord, check_correction, check_where
from ogive.schema.listings import ResponsePage, ScaleStatus

from .exchange import Exchange, ask
from .methods import operation
from .targets import query, scale_path, segment, subject_path


class HistoryOperations:
    @operation
    def scale(self, scale: str = "default") -> Exchange[ScaleStatus]:
        """Describes a scale.

        Args:
            scale: Its name.

        Returns:
            Its counts and settings. `settled` is true once all reads and alerts cover every response and
            correction that the service has taken.

        Raises:
            RefusedError: If there is no such scale.

        >>> _ = client.send({"subject": "ada", "score": 1, "scale": "counted"})
        >>> client.scale("counted").responses
        1
        """
        return ask("GET", scale_path(scale), ScaleStatus)

    @operation
    def responses(
        self, /, subject: str, scale: str = "default", *, offset: int = 0, limit: int = 1000, **where: Any
    ) -> Exchange[ResponsePage]:
        """Looks up a subject's responses, as they stand after all corrections.

        Args:
            subject: Its name.
            scale: The scale's name.
            offset: How many to pass over.
            limit: How many to give at most, up to 10,000.
            **where: Any of `id`, `item`, `skill`, `version`, `step`, `session`, `judge`, `tag`, `since`
                and `until`.

        Returns:
            Those that match, in the order that they arrived.

        Raises:
            ValueError: If a filter is not valid.
            RefusedError: If there is no such subject.

        >>> _ = client.send({"subject": "ada", "score": 1, "scale": "tagged", "tags": {"language": "ko"}})
        >>> client.responses("ada", "tagged", tag="language=ko").total
        1
        """
        filters = query(offset=offset, limit=limit, **check_where(where).given())
        return ask("GET", f"{subject_path(scale, subject)}/responses{filters}", ResponsePage)

    @operation
    def correct(
        self, correction: Correction | Mapping[str, Any], scale: str = "default"
    ) -> Exchange[CorrectionRecord]:
        """Corrects earlier responses. All results follow once the scale is `settled`.

        Args:
            correction: A `Correction`, or a mapping of its fields. With no `id` it is sent with a random one.
            scale: The scale's name.

        Returns:
            Its record, with the count of the responses that it changed and the `id` that undoes it.

        Raises:
            ValueError: If the correction is not valid.
            RefusedError: If there is no such scale, or the token may not administer it.

        >>> _ = client.send({"subject": "ada", "item": "q7", "score": 0, "scale": "regraded"})
        >>> new_key = {"action": "rescore", "where": {"item": "q7"}, "scores": {0: 1}}
        >>> client.correct(new_key, "regraded").responses
        1
        """
        body = encode(check_correction(correction).with_id())
        return ask("POST", f"{scale_path(scale)}/corrections", CorrectionRecord, body)

    @operation
    def corrections(self, scale: str = "default") -> Exchange[list[CorrectionRecord]]:
        """Lists a scale's corrections.

        Args:
            scale: The scale's name.

        Returns:
            Their records, the newest first, with those that were undone.

        Raises:
            RefusedError: If there is no such scale.

        >>> _ = client.send({"subject": "ada", "score": 1, "scale": "flawless"})
        >>> client.corrections("flawless")
        []
        """
        return ask("GET", f"{scale_path(scale)}/corrections", list[CorrectionRecord])

    @operation
    def undo(self, correction_id: str, scale: str = "default") -> Exchange[CorrectionRecord]:
        """Takes a correction back. Later ones stay in force.

        Args:
            correction_id: The `id` in its record.
            scale: The scale's name.

        Returns:
            Its record, which now says when it was undone.

        Raises:
            RefusedError: If there is no such correction, or the token may not administer the scale.

        >>> _ = client.send({"subject": "ada", "score": 1, "scale": "restored"})
        >>> mistake = client.correct({"action": "void", "where": {"subject": "ada"}}, "restored")
        >>> client.undo(mistake.id, "restored").undone_time is not None
        True
        """
        return ask("DELETE", f"{scale_path(scale)}/corrections/{segment(correction_id)}", CorrectionRecord)
