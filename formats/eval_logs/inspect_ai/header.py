"""What the header of an Inspect log says about its run: settings, headline score, graders and clusters."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import Struct, field

from ogive.formats.eval_logs.settings import settings_of
from ogive.formats.text.cells import digest

# Task arguments that select other questions, and so make another task.
DATA_ARGUMENTS = (
    *("dataset", "dataset_name", "file", "subset", "split"),
    *("subject", "subjects", "category", "language", "lang"),
)
# The model arguments that name local weights, where the model is only called `hf/local` or the like.
_WEIGHTS = ("lora_path", "adapter_path", "model_path")
_ON_ANY_PORT = ("vllm/", "sglang/")  # Inspect starts these servers itself
_LIMITS = ("message_limit", "token_limit", "turn_limit", "time_limit", "working_limit", "cost_limit")
_WITHOUT_GRADER = re.compile(r"(.*/)?(match|includes|pattern|answer|exact|f1|choice|math)\d*")
_GRADING = re.compile(r"grader|grading|judge|scorer")
_GRADER_OPTION = re.compile(r"(grader|grading|judge|scorer)(_(model|llm)s?(_name)?)?|models?")


class _Dataset(Struct):
    sample_ids: list[int | str] | None = None


class _Scorer(Struct):
    name: str
    scorer: str | None = None
    score_name: str | None = None
    reducer: str | None = None
    options: dict[str, Any] | None = None  # in the plan
    params: dict[str, Any] | None = None  # in the results
    metrics: Any = None


class _Headline(Struct):
    scorer: str | None = None
    score: str | None = None
    reducer: str | None = None


class _Config(Struct):
    limit: Any = None
    sample_id: Any = None
    epochs: int | None = None
    epochs_reducer: list[str] | None = None
    message_limit: Any = None
    token_limit: Any = None
    turn_limit: Any = None
    time_limit: Any = None
    working_limit: Any = None
    cost_limit: Any = None


class _Spec(Struct):
    task: str
    model: str
    created: str
    run_id: str = ""
    task_id: str = ""
    eval_set_id: str | None = None
    task_args_passed: dict[str, Any] | None = None
    task_args: dict[str, Any] = {}
    solver: str | None = None
    solver_args: dict[str, Any] | None = None
    model_args: dict[str, Any] = {}
    model_base_url: str | None = None
    model_generate_config: dict[str, Any] = {}
    model_roles: dict[str, Any] | None = None
    dataset: _Dataset = field(default_factory=_Dataset)
    config: _Config = field(default_factory=_Config)
    scorers: list[_Scorer] | None = None
    metrics: Any = None
    headline_metric: _Headline | None = None


class _Step(Struct):
    solver: str = ""
    params: dict[str, Any] = {}
    params_passed: dict[str, Any] | None = None


class _Plan(Struct):
    steps: list[_Step] = []
    config: dict[str, Any] = {}


class _Results(Struct):
    total_samples: int = 0
    scores: list[_Scorer] = []
    headline: _Headline | None = None


class Grader(NamedTuple):
    models: str
    version: str | None  # a hash of its prompt and sampling, where those are not the defaults


class Header(Struct):
    eval: _Spec
    plan: _Plan = field(default_factory=_Plan)
    status: str = "started"
    invalidated: bool = False
    results: _Results | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        return self.eval.task_args if self.eval.task_args_passed is None else self.eval.task_args_passed

    @property
    def model(self) -> str:
        arguments = self.eval.model_args
        weights = next((arguments[name] for name in _WEIGHTS if arguments.get(name)), None)
        return f"{self.eval.model}:{weights}" if weights else self.eval.model

    def passed_settings(self) -> dict[str, str]:
        """Those that were chosen for this run. Whatever concerns a grader is no setting of the model."""
        spec = self.eval
        roles = {name: role for name, role in (spec.model_roles or {}).items() if not _GRADING.search(name)}
        return settings_of(
            {k: v for k, v in self.arguments.items() if k not in DATA_ARGUMENTS and not _GRADING.search(k)},
            {name: value for name, value in spec.model_args.items() if not self.model.endswith(f":{value}")},
            spec.model_generate_config,
            {"solver": spec.solver, "solver_args": spec.solver_args, "roles": roles},
        )

    def settings(self) -> dict[str, str]:
        """Also those that come with the task: its solvers, their prompts, its sampling and its limits."""
        steps = [
            (step.solver, step.params if step.params_passed is None else step.params_passed)
            for step in self.plan.steps
        ]
        limits = {name: getattr(self.eval.config, name) for name in _LIMITS}
        plan = digest([[name, settings_of(params)] for name, params in steps])[:8] if steps else None
        server = None if self.eval.model.startswith(_ON_ANY_PORT) else self.eval.model_base_url
        of_task = settings_of(self.plan.config, limits, {"plan": plan, "base_url": server})
        return of_task | self.passed_settings()

    def headlines(self) -> Iterator[str]:
        """The scores that Inspect would show first. Those of a scorer that gives several are `scorer.key`."""
        named = [(each.scorer, each.score) for each in self._declared_headlines()]
        named += [(each.scorer or each.score_name or each.name, each.name) for each in self._scorers()]
        for scorer, score in named:
            yield from (f"{scorer}.{score}", scorer or "")

    def reducers(self) -> list[str]:
        """The ways in which a sample's epochs become one score, that of the headline first."""
        names = [each.reducer for each in self._declared_headlines()]
        names += [*(self.eval.config.epochs_reducer or ()), *(each.reducer for each in self._scorers())]
        return list(dict.fromkeys(filter(None, names))) or ["mean"]

    def cluster_keys(self) -> list[str]:
        """The keys of a sample's metadata by which a metric such as `stderr` is told to cluster."""
        declared = [self.eval.metrics, *(each.metrics for each in self._scorers())]
        return list(dict.fromkeys(_values_under("cluster", declared)))

    def grader(self, metric: str) -> Grader | None:
        """The model that a scorer is given, or else that of its role. Without either, none is named."""
        scorer = metric.split(".", maxsplit=1)[0]
        own = [each for each in self._scorers() if scorer in (each.name, each.scorer, each.score_name)]
        if _WITHOUT_GRADER.fullmatch(scorer):
            return None
        options = {name: value for each in own for name, value in (each.options or each.params or {}).items()}
        roles = self.eval.model_roles or {}
        role = options.get("model_role")
        role = role.get("name") if isinstance(role, dict) else role
        candidates = (
            [value for name, value in options.items() if _GRADER_OPTION.fullmatch(name)],
            [roles.get(role)]
            if isinstance(role, str)
            else [v for k, v in roles.items() if _GRADING.search(k)],
            [v for k, v in self.arguments.items() if _GRADER_OPTION.fullmatch(k) and _GRADING.search(k)],
        )
        for given in candidates:
            if models := list(_models(given)):
                rubric = settings_of({name: options.get(name) for name in ("template", "instructions")})
                details = [each for each in (rubric, *(config for _, config in models)) if each]
                names = " + ".join(sorted(name for name, _ in models))
                return Grader(names, digest(details)[:8] if details else None)
        return None

    def _declared_headlines(self) -> list[_Headline]:
        return [each for each in (self.results and self.results.headline, self.eval.headline_metric) if each]

    def _scorers(self) -> list[_Scorer]:
        return [*(self.results.scores if self.results else ()), *(self.eval.scorers or ())]


def _models(given: object) -> Iterator[tuple[str, dict[str, str]]]:
    """A model is logged as its name, or with its configuration. A panel is a list of those."""
    if isinstance(given, list):
        for each in given:
            yield from _models(each)
    elif isinstance(given, str) and given:
        yield given, {}
    elif isinstance(given, dict) and isinstance(name := given.get("model"), str):
        config = given.get("config")
        yield name, settings_of(config if isinstance(config, dict) else None)


def _values_under(key: str, tree: object) -> Iterator[str]:
    if isinstance(tree, dict):
        if isinstance(value := tree.get(key), str):
            yield value
        tree = list(tree.values())
    for branch in tree if isinstance(tree, list) else ():
        yield from _values_under(key, branch)
