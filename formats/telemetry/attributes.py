"""Which attributes hold which field of a response."""

from typing import Any, get_args
from urllib.parse import quote

from ogive.formats.text.cells import fitted
from ogive.schema.evaluation_settings import EvaluationSettings, Field
from ogive.schema.events import MAX_TAGS
from ogive.schema.mapping import as_text

from .evaluations import Attributes, Evaluation

OWN_PREFIX = "ogive."  # `ogive.item` holds the item, and `ogive.tags.language` a tag
OWN_TAGS = "ogive.tags."
MODEL = "gen_ai.request.model"
APPLICATION = "service.name"
CONVERSATION = "gen_ai.conversation.id"
ENVIRONMENT = "deployment.environment.name"
PLAIN_TAGS = "tag.tags"
UNNAMED_SUBJECT = "application"

# The likeliest comes first. The model that was asked for is the subject, and the one that answered, which
# may be a dated release of it, is the version.
ASKED_MODELS = (MODEL, "llm.request.model_name", "llm.model_name")
ANSWERING_MODELS = ("gen_ai.response.model", "llm.response.model_name", "llm.model_name")
MODELS = (*ASKED_MODELS, *ANSWERING_MODELS)
_USUAL: dict[Field, tuple[str, ...]] = {
    "subject": (*MODELS, "gen_ai.agent.name", "agent.name", "gen_ai.evaluation.target", APPLICATION),
    "version": (*ANSWERING_MODELS, *ASKED_MODELS, "gen_ai.agent.version", "service.version"),
    "item": ("test.case.id", "test.case.name"),
    "session": (CONVERSATION, "session.id"),
    "judge": ("gen_ai.evaluator.name",),
    "judge_version": ("gen_ai.evaluator.version", "gen_ai.evaluation.evaluator.version"),
}
_ENVIRONMENTS = (ENVIRONMENT, "deployment.environment")


def model_in(attributes: Attributes) -> str | None:
    return next((as_text(attributes[key]) for key in MODELS if key in attributes), None)


def flattened(value: Any, prefix: str = "") -> Attributes:
    """The members of nested objects under dotted names, without the empty ones.

    >>> flattened({"user": {"tier": "paid", "region": None}}, "metadata.")
    {'metadata.user.tier': 'paid'}
    """
    found: Attributes = {}
    for key, member in value.items() if isinstance(value, dict) else ():
        if isinstance(member, dict):
            found |= flattened(member, f"{prefix}{key}.")
        elif member not in (None, ""):
            found[f"{prefix}{key}"] = member
    return found


class FieldFinder:
    """Finds every field of a response but its score."""

    def __init__(self, settings: EvaluationSettings) -> None:
        self._settings = settings
        self._keys: dict[str, list[str]] = {}
        for field in get_args(Field):
            chosen = [settings.fields[field]] if field in settings.fields else []
            self._keys[field] = [*chosen, OWN_PREFIX + field, *_USUAL.get(field, ())]
        self._wanted = {key for keys in self._keys.values() for key in keys}
        self._wanted |= {*settings.tags, *_ENVIRONMENTS, PLAIN_TAGS}

    def wants(self, key: str) -> bool:
        return key in self._wanted or key.startswith(OWN_TAGS)

    def kept(self, attributes: Attributes) -> Attributes:
        """Those that some field is made of. Prompts and answers go no further than this."""
        return {key: self._shortened(key, value) for key, value in attributes.items() if self.wants(key)}

    def fields(self, evaluation: Evaluation) -> dict[str, Any]:
        attributes = evaluation.resource | evaluation.attributes
        fields: dict[str, Any] = {"subject": UNNAMED_SUBJECT, "scale": fitted(evaluation.name)}
        fields |= self._target(evaluation)
        for field, keys in self._keys.items():
            values = [self._shortened(key, attributes[key]) for key in keys if attributes.get(key, []) != []]
            if field == "version":
                values = [value for value in values if value != fields["subject"]]
            if values:
                fields[field] = values[0] if field == "skill" else _one_name(values[0])
        if "judge_version" in fields:
            fields.setdefault("judge", fitted(evaluation.name))
        if evaluation.label:
            fields["choice"] = fitted(evaluation.label)
        if tags := self._tags(attributes):
            fields["tags"] = tags
        fields["id"] = fitted(evaluation.id)
        if evaluation.time:
            fields["time"] = evaluation.time
        if evaluation.seconds is not None:
            fields["seconds"] = evaluation.seconds
        if evaluation.revision:
            fields["revision"] = evaluation.revision
        return fields

    def _shortened(self, key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [fitted(as_text(each)) for each in value]
        return as_text(value) if key in self._keys["link"] else fitted(as_text(value))

    def _target(self, evaluation: Evaluation) -> dict[str, str]:
        """The `output` that was graded, by which several grades of it are linked, and the way to see it."""
        found = {}
        if output := evaluation.span_id or evaluation.response_id or evaluation.trace_id:
            found["output"] = fitted(output)
        link = self._settings.link
        for name, value in (("{trace_id}", evaluation.trace_id), ("{span_id}", evaluation.span_id)):
            link = link.replace(name, quote(value, safe=""))
        if link and (evaluation.trace_id or "{trace_id}" not in self._settings.link):
            found["link"] = link
        return found

    def _tags(self, attributes: Attributes) -> list[str]:
        named = {key: attributes[key] for key in self._settings.tags if key in attributes}
        for key, value in attributes.items():
            if key.startswith(OWN_TAGS):
                named[key.removeprefix(OWN_TAGS)] = value
            elif key in _ENVIRONMENTS:
                named["environment"] = value
        tags = [f"{name}={as_text(each)}" for name in sorted(named) for each in _listed(named[name])]
        tags += [as_text(each) for each in _listed(attributes.get(PLAIN_TAGS, [])) if each != ""]
        return [fitted(tag) for tag in dict.fromkeys(tags)][:MAX_TAGS]


def _one_name(value: str | list[str]) -> str:
    return value if isinstance(value, str) else fitted("/".join(value))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
