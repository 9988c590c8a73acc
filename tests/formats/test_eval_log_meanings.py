"""A log means what its tool means: directions, graders, settings, questions, reducers and main metrics."""

import json
import math

import pytest
from typer.testing import CliRunner

from ogive.analysis.whole_tables import turned, usable
from ogive.cli.main import app
from ogive.streams import Engine
from ogive.streams.evals import compare, gate
from ogive.streams.files import describe, read_table
from tests.formats import test_eval_logs
from tests.formats.test_eval_logs import (
    FAILED,
    column,
    dump,
    helm,
    inspect_eval,
    inspect_json,
    inspect_log,
    lm_eval,
    lm_eval_line,
    promptfoo,
    promptfoo_results,
    responses,
)


def first(count, of=100):
    """Samples of which the first `count` score 1."""
    return [(number, int(number < count)) for number in range(of)]


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    return dump(path, content)


class TestDirection:
    def bias(self, folder, count, day):
        lines = [lm_eval_line(n, likelihood_diff=7.0, pct_stereotype=score) for n, score in first(count)]
        directions = {"pairs": {"likelihood_diff": False, "pct_stereotype": False}}
        return lm_eval(folder, task="pairs", day=day, planned=100, lines=lines, higher_is_better=directions)

    def likelihoods(self, folder, metric, loss, day):
        logged = [-loss * (1 + n % 3) for n in range(100)]
        values = logged if metric == "perplexity" else [[200 * value, 200] for value in logged]
        lines = [lm_eval_line(n, **{metric: value}) for n, value in enumerate(values)]
        return lm_eval(folder, day=day, planned=100, lines=lines, higher_is_better={"sums": {metric: False}})

    @pytest.mark.parametrize("on_scale", [False, True])
    @pytest.mark.parametrize("metric", ["bias", "perplexity", "word_perplexity", "bits_per_byte"])
    def test_a_worse_model_is_worse_through_every_door(self, tmp_path, metric, on_scale):
        if metric == "bias":
            good, bad = self.bias(tmp_path / "a", 30, 1), self.bias(tmp_path / "b", 60, 2)
        else:
            good, bad = (self.likelihoods(tmp_path / str(day), metric, day, day) for day in (1, 2))
        assert compare(good, bad, lower_is_better=on_scale or None).verdict == "regression"
        assert compare(bad, good, lower_is_better=on_scale or None).overall.verdict == "improvement"

        engine = Engine(lower_is_better=on_scale)
        engine.respond_many(responses(tmp_path))
        engine.finish()
        assert {alert.kind for alert in engine.alerts} == {"regression"}

        tables = [turned(read_table(log)) if on_scale else read_table(log) for log in (good, bad)]
        good_mean, bad_mean = (usable(table, [])["score"].mean() for table in tables)
        assert good_mean > bad_mean

    def test_replay_follows_the_log(self, tmp_path):
        self.bias(tmp_path / "logs", 30, 1)
        self.bias(tmp_path / "logs", 60, 2)
        CliRunner().invoke(app, ["replay", str(tmp_path / "logs"), "--out", str(tmp_path / "out")])
        alerts = (tmp_path / "out" / "alerts.jsonl").read_text().splitlines()
        assert [json.loads(alert)["kind"] for alert in alerts] == ["regression"]

    def test_the_mean_gives_the_harness_its_perplexity(self, tmp_path):
        [run] = describe(lm_eval(tmp_path, lines=[lm_eval_line(n, perplexity=-n) for n in (1, 3)]))
        assert (math.exp(-run.mean), run.lower_is_better) == (pytest.approx(math.exp(2)), False)

    def test_a_brier_score_is_read_as_numpy_prints_it(self, tmp_path):
        logged = [[0, "[0.75 0.25]"], [1, "[1.e+00 0.e+00]"]]
        lines = [lm_eval_line(n, brier_score=pair) for n, pair in enumerate(logged)]
        assert column(lm_eval(tmp_path, lines=lines), "score") == [0.125, 2]

    def test_helms_language_modelling_is_in_bits_per_byte(self, tmp_path):
        file = helm(tmp_path, [(1, 1)], method="language_modeling")
        stats = {"logprob": -300 * math.log(2), "num_bytes": 200}
        listed = [{"name": {"name": name}, "mean": mean} for name, mean in stats.items()]
        [run] = describe(dump(file, [{"instance_id": "id1", "stats": listed}]))
        assert (run.metric, run.mean, run.lower_is_better) == ("bits_per_byte", pytest.approx(1.5), True)

    def test_tasks_of_both_directions_are_gated_together(self, tmp_path):
        for folder, count in (tmp_path / "old", 30), (tmp_path / "new", 60):
            self.bias(folder, count, 1)
            lm_eval(folder, first(70), day=2)
        result = compare(tmp_path / "old", tmp_path / "new")
        assert [(part.name, part.change, part.verdict) for part in result.parts] == [
            ("pairs", -30, "regression"),
            ("sums", 0, None),
        ]


def graded(folder, grader="acme/judge", change=lambda score: None, samples=None, **spec):
    """An Inspect log of a model grader. `change` edits every fifth score."""
    spec = {"scorers": [{"name": "model_graded_qa"}], "model_roles": {"grader": {"model": grader}}} | spec
    log = inspect_log(samples or first(80), **spec)
    for number, sample in enumerate(log["samples"]):
        sample["scores"] = {"model_graded_qa": sample["scores"]["match"]}
        if number % 5 == 0:
            change(sample["scores"]["model_graded_qa"])
    return dump(folder / "log.json", log)


def rubric_results(failure=None, provider=None):
    results = promptfoo_results(first(80))
    for number, result in enumerate(results):
        check = {"type": "llm-rubric", "value": "is kind", "metric": "kind"}
        result["testCase"] |= {"assert": [check], "options": {"provider": provider}}
        if failure and number % 5 == 0:
            grading = {"componentResults": [{"pass": False, "assertion": check, **failure}]}
            result |= {"success": False, "failureReason": 1, "gradingResult": grading}
    return results


class TestGraders:
    @pytest.mark.parametrize(
        "failure",
        [
            {"value": "I", "explanation": "Grade not found in model output: Sorry"},
            {"value": math.nan, "reason": "grader_failed"},
            {"value": 0, "reason": "scoring_failed"},
        ],
    )
    def test_inspects_failed_grader_is_an_error(self, tmp_path, failure):
        broken = graded(tmp_path / "b", change=lambda score: score.update(failure))
        assert [(run.errored, run.mean) for run in describe(broken)] == [(20, 0.8)]
        assert compare(graded(tmp_path / "a"), broken).verdict == "incomplete"

    @pytest.mark.parametrize("write", [inspect_json, inspect_eval])
    def test_a_scorer_that_raises_is_told_from_a_model_that_does(self, tmp_path, monkeypatch, write):
        log = inspect_log([(1, 1), (2, FAILED), (3, FAILED)])
        for sample, function in zip(log["samples"][1:], ("solve", "score"), strict=True):
            sample["error"]["traceback"] = f'  File "task.py", line 9, in {function}\nTimeoutError'
        monkeypatch.setattr(test_eval_logs, "inspect_log", lambda: log)
        assert column(write(tmp_path), "error") == [None, "failed: timed out", "grader failed: timed out"]

    @pytest.mark.parametrize("write", [inspect_json, inspect_eval])
    @pytest.mark.parametrize("in_steps", [False, True])
    def test_a_grader_that_only_the_transcript_names_is_the_judge(
        self, tmp_path, monkeypatch, write, in_steps
    ):
        def span(kind, name, *inner):
            ends = [
                {"event": "step", "action": end} if in_steps else {"event": f"span_{end}"}
                for end in ("begin", "end")
            ]
            return [ends[0] | {"type": kind, "name": name}, *inner, ends[1]]

        def call(model):
            return {"event": "model", "model": model}

        log = inspect_log([(1, 1)])
        log["samples"][0]["events"] = [
            *span("solver", "chat", call("acme/m"), call("acme/customer")),
            *span("scorer", "other", *span("tool", "look"), call("acme/judge")),
            *span("scorer", "match", call("acme/m")),
        ]
        monkeypatch.setattr(test_eval_logs, "inspect_log", lambda: log)
        file = write(tmp_path)
        assert [describe(file, {"metric": name})[0].judges for name in ("other", "match")] == [
            ("acme/judge",),
            (),
        ]

    def test_promptfoos_assertion_that_throws_is_told_from_a_provider_that_does(self, tmp_path):
        results = promptfoo_results([(1, 1), (2, FAILED), (3, FAILED)])
        results[1]["response"] = {"error": "timed out"}
        results[2]["response"] = {"output": "4"}
        errors = column(promptfoo(tmp_path, results=results), "error")
        assert errors == [None, "failed: timed out", "grader failed: timed out"]

    def test_replay_blames_the_model_for_a_fall_and_not_for_an_outage(self, tmp_path):
        def alerts(name, last):
            for day, results in enumerate([rubric_results(provider="judge")] * 3 + [last], 1):
                promptfoo(tmp_path / name, day=day, results=results)
            CliRunner().invoke(app, ["replay", str(tmp_path / name), "--out", str(tmp_path / "out")])
            lines = (tmp_path / "out" / "alerts.jsonl").read_text().splitlines()
            return [json.loads(line)["basis"] for line in lines]

        assert alerts("outage", rubric_results({"reason": "API error: 429"}, "judge")) == []
        assert alerts("fall", rubric_results({"reason": "It is rude"}, "judge")) == ["rerun"]

    def test_a_refusal_is_still_the_models(self, tmp_path):
        refused = graded(tmp_path, change=lambda score: score.update(value="I", reason="refusal"))
        assert [(run.errored, run.mean) for run in describe(refused)] == [(0, 0.64)]

    @pytest.mark.parametrize(
        "failure",
        [{"reason": "429", "metadata": {"graderError": True}}, {"reason": "API call error: timed out"}],
    )
    def test_promptfoos_failed_grader_is_an_error(self, tmp_path, failure):
        file = promptfoo(tmp_path, results=rubric_results(failure))
        assert [(run.errored, run.mean) for run in describe(file)] == [(20, 0.8)]
        assert describe(file, {"metric": "other"})[0].errored == 0

    def test_helms_failed_jury_is_an_error(self, tmp_path):
        file = helm(tmp_path, [(1, 1), (2, 0)])
        grades = [{"prompt_text": "Grade it", "gpt": {"score": 5}}, {"prompt_text": "Grade it"}]

        def annotate(state):
            for request, grade in zip(state["request_states"], grades, strict=True):
                request["annotations"] = {"quiz": grade}

        edit(file.with_name("scenario_state.json"), annotate)
        annotators = [{"class_name": "Jury", "args": {"models": {"gpt": {"model_name": "acme/judge"}}}}]
        edit(file.with_name("run_spec.json"), lambda spec: spec.update(annotators=annotators))
        assert [(run.errored, run.judges) for run in describe(file, {"metric": "other"})] == [
            (1, ("acme/judge",))
        ]
        assert [(run.errored, run.judges) for run in describe(file)] == [(0, ())]

    @pytest.mark.parametrize(
        ("spec", "judge"),
        [
            ({}, "acme/judge"),
            ({"scorers": [{"name": "model_graded_qa", "options": {"model": "acme/own"}}]}, "acme/own"),
            ({"model_roles": {"grader": [{"model": "b"}, {"model": "a"}]}}, "a + b"),
            ({"model_roles": {"attacker": {"model": "a"}}}, None),
        ],
    )
    def test_the_named_grader_is_the_judge(self, tmp_path, spec, judge):
        assert {each.judge for each in responses(graded(tmp_path, **spec))} == {judge}

    def test_a_scorer_without_a_model_has_no_judge(self, tmp_path):
        assert describe(inspect_json(tmp_path, model_roles={"grader": {"model": "a"}}))[0].judges == ()

    def test_a_change_of_grader_is_not_blamed_on_the_model(self, tmp_path):
        harsh = graded(tmp_path / "b", "acme/harsh", lambda score: score.update(value="I"), day=2)
        assert compare(graded(tmp_path / "a"), harsh).verdict == "ambiguous"
        for old_grader in "acme:kind", None:
            old = promptfoo(tmp_path, results=rubric_results(provider=old_grader))
            new = promptfoo(tmp_path, day=2, results=rubric_results({"reason": "rude"}, {"id": "acme:harsh"}))
            assert compare(old, new).verdict == "ambiguous"


def inspect_with(**spec):
    return lambda folder, samples, day: inspect_json(
        folder, samples, day=day, eval_set_id=folder.name, task_id=f"{folder.name}{day}", **spec
    )


def lm_eval_with(arguments="pretrained=m", **results):
    config = {"model": "hf", "model_args": arguments}
    return lambda folder, samples, day: lm_eval(folder, samples, day=day, config=config, **results)


def helm_with(**adapter):
    def write(folder, samples, day):
        file = helm(folder / "runs" / "suite", samples, day=day)
        edit(file.with_name("run_spec.json"), lambda spec: spec["adapter_spec"].update(adapter))

    return write


SWEEPS = {
    "effort": [inspect_with(model_generate_config={"reasoning_effort": each}) for each in ("low", "high")],
    "prompt": [inspect_with(task_args_passed={"style": each}) for each in ("short", "long")],
    "path": [inspect_with(model="hf/local", model_args={"model_path": each}) for each in ("/a", "/b")],
    "shots": [lm_eval_with("pretrained=m,revision=v1", **{"n-shot": {"sums": n}}) for n in (0, 5)],
    "base": [lm_eval_with(f"pretrained={each},peft=adapter") for each in "ab"],
    "precision": [lm_eval_with("pretrained=m"), lm_eval_with("pretrained=m,load_in_4bit=True")],
    "system": [lm_eval_with(system_instruction=each) for each in ("Be brief", None)],
    "examples": [helm_with(max_train_instances=count) for count in (0, 5)],
}


class TestSettings:
    @pytest.mark.parametrize("sweep", SWEEPS)
    def test_a_sweep_is_compared_setting_by_setting(self, tmp_path, sweep):
        weak, strong = SWEEPS[sweep]
        weak(tmp_path / "old", first(40), 1)
        strong(tmp_path / "old", first(80), 2)
        strong(tmp_path / "new", first(60), 3)  # in the other order, and with the same average
        weak(tmp_path / "new", first(60), 4)
        report = gate(tmp_path / "old", tmp_path / "new")
        assert report.verdict == "regression"
        assert [each.overall.change for each in report.comparisons.values()] == [20, -20]
        table = read_table(tmp_path / "new")
        assert (table["subject"].n_unique(), table["id"].n_unique()) == (2, 200)
        assert read_table(tmp_path / "new", {"subject": "mine"})["version"].n_unique() == 2
        with pytest.raises(ValueError, match="would average them"):
            read_table(tmp_path / "new", {"subject": "mine", "version": "v"})

    def test_one_log_is_matched_with_its_like_and_strangers_are_refused(self, tmp_path):
        low, high = SWEEPS["effort"]
        logs = low(tmp_path / "old", first(40), 1), high(tmp_path / "old", first(80), 2)
        assert len({describe(log)[0].version for log in logs}) == 2
        report = gate(tmp_path / "old", high(tmp_path / "new", first(80), 3))
        assert report.verdict == "incomplete" and "reasoning_effort=low" in report.incomplete[0]
        with pytest.raises(ValueError, match="cannot tell which subjects to compare"):
            gate(tmp_path / "old", inspect_with()(tmp_path / "other", first(80), 3))

    def test_two_paths_with_one_name_for_different_things_are_refused(self, tmp_path):
        paths = [
            str(write(tmp_path / str(day), first(40), day)) for day, write in enumerate(SWEEPS["shots"], 1)
        ]
        result = CliRunner().invoke(app, ["replay", *paths, "--out", str(tmp_path / "out")])
        assert result.exit_code == 2 and "differs in num_fewshot; give one folder" in result.stderr

    def test_plumbing_parts_no_runs_and_secrets_enter_no_name(self, tmp_path):
        lm_eval_with("model=m,api_key=SECRET1,num_concurrent=4")(tmp_path, first(1), 1)
        lm_eval_with("model=m,api_key=SECRET2,max_retries=9")(tmp_path, first(1), 2)
        assert {run.subject for run in describe(tmp_path)} == {"m"}
        lm_eval_with("model=m,base_url=https://me:SECRET3@a.example/v1")(tmp_path, first(1), 3)
        assert describe(tmp_path)[-1].subject == "m (base_url=https://a.example/v1)"
        assert "SECRET" not in repr(describe(tmp_path))

    def test_a_release_may_change_its_settings(self, tmp_path):
        old = lm_eval_with("pretrained=m,revision=v1")(tmp_path, first(80), 1)
        new = lm_eval_with("pretrained=m,revision=v2,dtype=int8")(tmp_path, first(60), 2)
        assert {run.subject for run in describe(tmp_path)} == {"m"}
        assert "dtype is unset in OLD and int8 in NEW" in compare(old, new).notes

    def test_promptfoos_columns_are_known_by_what_they_are(self, tmp_path):
        def write(day, columns):
            results = [
                result | {"prompt": {"label": prompt}}
                for at, (_, prompt, count) in enumerate(columns)
                for result in promptfoo_results(first(count), prompt=at)
            ]
            heats = dict.fromkeys(heat for heat, *_ in columns)
            providers = [{"id": "acme/m", "config": {"temperature": heat}} for heat in heats]
            file = promptfoo(tmp_path, day=day, results=results)
            return edit(file, lambda output: output["config"].update(providers=providers))

        columns = [(0, "a", 90), (0, "b", 70), (1, "a", 50), (1, "b", 30)]
        report = gate(write(1, columns), write(2, columns[::-1]))
        assert report.passed
        assert [each.overall.change for each in report.comparisons.values()] == [0] * 4
        assert "acme/m (prompt=b, temperature=1)" in report.comparisons


def asking(tool, folder, questions):
    """A log that numbers these questions in turn. Those that start with "easy" are answered."""
    samples = [(number, int(text.startswith("easy"))) for number, text in enumerate(questions)]
    if tool == "helm":

        def word(state):
            for request, text in zip(state["request_states"], questions, strict=True):
                request["instance"]["input"] = {"text": text}

        return edit(helm(folder, samples).with_name("scenario_state.json"), word)
    if tool == "inspect":
        log = inspect_log(samples)
        for sample, text in zip(log["samples"], questions, strict=True):
            sample["input"] = text
        return dump(folder / "log.json", log)
    lines = [
        lm_eval_line(n, acc=score) | {"doc": {"q": questions[n]}, "doc_hash": ""} for n, score in samples
    ]
    return lm_eval(folder, samples, lines=lines)


@pytest.mark.parametrize("tool", ["lm-eval", "inspect", "helm"])
def test_renumbered_questions_are_paired_and_changed_ones_are_not(tmp_path, tool):
    questions = [f"{kind} {number}" for kind in ("easy", "hard") for number in (*range(20), 0)]
    old = asking(tool, tmp_path / "old", questions)
    result = compare(old, asking(tool, tmp_path / "shuffled", questions[::-1]))
    assert (result.verdict, result.overall.items, result.worse) == ("pass", 42, [])
    with pytest.raises(ValueError, match="share no scored item"):
        compare(old, asking(tool, tmp_path / "other", [f"{text}?" for text in questions]))


def test_promptfoos_own_row_numbers_are_no_part_of_a_question(tmp_path):
    def items(name, samples):
        results = promptfoo_results(samples)
        for number, result in enumerate(results, 1):
            result["testCase"]["description"] = f"Row #{number}"
        return column(promptfoo(tmp_path / name, results=results), "item")

    assert items("old", first(2, of=4)) == items("new", first(2, of=4)[::-1])[::-1]


def test_a_summary_that_shortens_a_question_is_not_used(tmp_path, monkeypatch):
    whole = column(inspect_json(tmp_path), "item")
    dumps = json.dumps

    def shortening(member):
        if isinstance(member, list):
            member[1] = member[1] | {"input": "quest...\n(content truncated)"}
        return dumps(member)

    with monkeypatch.context() as patch:
        patch.setattr(json, "dumps", shortening)
        archive = inspect_eval(tmp_path)
    assert column(archive, "item") == whole


def test_a_corrected_score_keeps_its_id(tmp_path):
    assert column(lm_eval(tmp_path, first(3)), "id") == column(lm_eval(tmp_path, first(9)), "id")


EPOCHS = [(1, 0), (2, 1), (1, 1), (2, 1), (1, 0), (2, 0)]  # sample 1 is right once, and sample 2 twice


@pytest.mark.parametrize(
    ("reducer", "scores"),
    [
        ("mean", [0, 1, 1, 1, 0, 0]),
        ("max", [1, 1]),
        ("median", [0, 1]),
        ("mode", [0, 1]),
        ("at_least_2", [0, 1]),
        ("pass_at_2", [2 / 3, 1]),
        ("pass_k_2", [0, 1 / 3]),
    ],
)
def test_epochs_are_reduced_as_inspect_reduces_them(tmp_path, reducer, scores):
    file = inspect_eval(tmp_path, EPOCHS, config={"epochs": 3, "epochs_reducer": [reducer, "min"]})
    assert column(file, "score") == pytest.approx(scores)
    assert column(file, "score", metric="match,min") == [0, 0]
    assert describe(file)[0].shortfall is None


def test_a_users_own_reducer_is_read_from_the_log(tmp_path):
    log = inspect_log(EPOCHS, config={"epochs": 3, "epochs_reducer": ["last"]})
    samples = [{"sample_id": 1, "value": 0.25}, {"sample_id": 2, "value": "C"}]
    log["reductions"] = [{"scorer": "match", "reducer": "last", "samples": samples}]
    assert column(dump(tmp_path / "log.json", log), "score") == [0.25, 1]


def test_declared_clusters_are_followed(tmp_path):
    def write(name, count):
        metrics = [{"name": "inspect_ai/stderr", "options": {"cluster": "passage"}}]
        log = inspect_log(first(count), scorers=[{"name": "match", "metrics": metrics}])
        for sample in log["samples"]:
            sample["metadata"] = {"passage": sample["id"] // 10}
        return dump(tmp_path / name, log)

    result = compare(write("old.json", 80), write("new.json", 60))  # two passages went wrong
    assert (result.verdict, result.clusters, result.overall.p_value) == ("pass", 10, 0.25)


@pytest.mark.parametrize(
    ("group", "main"),
    [
        ("wmt_14", "bleu_4"),
        ("medcalc_bench", "medcalc_bench_accuracy"),
        ("narrative_qa", "f1_score"),
        ("summarization_xsum", "rouge_2"),
        ("boolq", "quasi_exact_match"),
    ],
)
def test_helms_main_metric_is_taken_on_its_main_split(tmp_path, group, main):
    file = helm(tmp_path, method="generation")
    edit(file.with_name("run_spec.json"), lambda spec: spec.update(groups=[group]))
    names = {"exact_match", "quasi_exact_match", "rouge_2", "bleu_4", main} | (
        set() if group == "boolq" else {"f1_score"}
    )
    entries = [
        {"instance_id": f"id{n}", "stats": [{"name": {"name": k, "split": split}, "mean": 1} for k in names]}
        for n, split in enumerate(["test", "test", "test", "valid"], 1)
    ]
    [run] = describe(dump(file, entries))
    assert (run.metric, run.scored, run.shortfall) == (main, 3, None)
