"""One contract for the readers of every eval tool's logs, and then what is peculiar to each."""

import gzip
import io
import json
import math
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from deploy.worker import worker
from ogive.cli.main import app
from ogive.formats.text import json_documents
from ogive.streams import Client
from ogive.streams.files import describe, read_responses, read_table

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

# A sample is (question, outcome). The second metric of every log is 1 - outcome.
FAILED, UNSCORED = "failed", "unscored"
SAMPLES = [(1, 1), (2, 0), (3, 1), (4, 1)]


def moment(day):
    return datetime(2026, 3, day, 9, 30, tzinfo=UTC)


def dump(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=2))
    return path


def dump_lines(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(value) + "\n" for value in values))
    return path


def lm_eval_line(question, filter="none", **scores):
    line = {"doc_id": question, "doc": {"q": question}, "resps": [["x"]], "filtered_resps": ["x"]}
    return line | {"filter": filter, "metrics": list(scores), "doc_hash": f"hash{question}", **scores}


def lm_eval(folder, samples=SAMPLES, task="sums", day=1, planned=None, lines=None, **results):
    stamp = moment(day).strftime("%Y-%m-%dT%H-%M-%S.000001")
    numbers = [(question, math.nan if isinstance(score, str) else score) for question, score in samples]
    lines = lines or [lm_eval_line(question, acc=score, other=1 - score) for question, score in numbers]
    count = planned or len(samples)
    summary = {
        "results": {task: {"alias": task}},
        "n-samples": {task: {"original": count, "effective": count}},
        "config": {"model": "hf", "model_args": "pretrained=acme/m,revision=main"},
        "date": moment(day).timestamp(),
    }
    dump(folder / f"results_{stamp}.json", summary | results)
    return dump_lines(folder / f"samples_{task}_{stamp}.jsonl", lines)


def inspect_log(samples=SAMPLES, task="sums", day=1, planned=None, status="success", **spec):
    records, epochs = [], {}
    for question, score in samples:
        epochs[question] = epochs.get(question, 0) + 1
        record = {"id": question, "epoch": epochs[question], "input": f"question {question}"}
        if score == FAILED:
            record["error"] = {"message": "timed out"}
        elif score == UNSCORED:
            record["scores"] = {"match": {"value": math.nan}}
        else:
            record["scores"] = {"other": {"value": 1 - score}, "match": {"value": "IC"[score]}}
        records.append(record)
    spec = {
        "run_id": f"run{day}",
        "created": moment(day).isoformat(),
        "task": f"suite/{task}",
        "task_id": f"{task}{day}",
        "model": "acme/m",
        "scorers": [{"name": "match"}, {"name": "other"}],
    } | spec
    results = {"total_samples": planned or len(samples)}
    return {"version": 2, "status": status, "eval": spec, "results": results, "samples": records}


def inspect_json(folder, *arguments, **options):
    log = inspect_log(*arguments, **options)
    return dump(folder / f"{log['eval']['run_id']}_{log['eval']['task_id']}.json", log)


def inspect_eval(folder, *arguments, old=False, running=False, **options):
    header = inspect_log(*arguments, **options)
    samples = header.pop("samples")[::-1]  # in the order in which they finished
    members = {f"samples/{each['id']}_epoch_{each['epoch']}.json": each for each in samples}
    summaries = [
        {"id": each["id"], "epoch": each["epoch"]}
        if old
        else each | {"completed": True, "error": each.get("error", {}).get("message")}
        for each in samples
    ]
    members["_journal/start.json"] = {"version": 2, "eval": header["eval"]}
    members |= {} if running else {"summaries.json": summaries, "header.json": header}
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{header['eval']['task_id']}.eval"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED if old else zipfile.ZIP_ZSTANDARD) as archive:
        for name, member in members.items():
            archive.writestr(name, json.dumps(member))
    return path


def helm(
    folder, samples=SAMPLES, task="sums", day=1, planned=None, name=None, method="multiple_choice_joint"
):
    folder /= name or f"{task}{day}"
    stats, requests, trials = [], [], {}
    for question, score in [*samples, *((100 + n, UNSCORED) for n in range((planned or 0) - len(samples)))]:
        trials[question] = trials.get(question, -1) + 1
        result = {"success": score != FAILED, "request_datetime": moment(day).timestamp()}
        requests.append(
            {"instance": {"id": f"id{question}"}, "train_trial_index": trials[question], "result": result}
        )
        scores = {"quasi_exact_match": 1, "exact_match": 0} if score == FAILED else {}
        if score in (0, 1):
            scores = {"other": 1 - score, "quasi_exact_match": 0.5, "exact_match": score}
        for group in ({"num_references": 4}, scores):
            listed = [{"name": {"name": metric}, "mean": value} for metric, value in group.items()]
            stats.append(
                {"instance_id": f"id{question}", "train_trial_index": trials[question], "stats": listed}
            )
    scenario = {"class_name": "helm.scenarios.QuizScenario", "args": {"subject": task}}
    adapter = {"model": "acme/m", "method": method}
    dump(folder / "run_spec.json", {"name": folder.name, "scenario_spec": scenario, "adapter_spec": adapter})
    dump(folder / "scenario_state.json", {"adapter_spec": adapter, "request_states": requests})
    return dump(folder / "per_instance_stats.json", stats)


def promptfoo_results(samples=SAMPLES, task="sums", provider="acme/m", prompt=0):
    return [
        {
            "promptIdx": prompt,
            "prompt": {"label": f"p{prompt}"},
            "testIdx": index,
            "provider": {"id": provider, "label": ""},
            "testCase": {"vars": {"q": f"{task} {question}"}, "metadata": {"category": task}},
            "success": score == 1,
            "score": 0.75 if score == 1 else 0,
            "namedScores": {"other": 1 - score} if score in (0, 1) else {},
            "failureReason": {1: 0, 0: 1}.get(score, 2),
            "error": {1: None, 0: "Expected 4"}.get(score, "timed out"),
        }
        for index, (question, score) in enumerate(samples)
    ]


def promptfoo(folder, samples=SAMPLES, task="sums", day=1, planned=None, results=None):
    results = results or promptfoo_results(samples, task)[::-1]
    summary = {"version": 3, "timestamp": moment(day).isoformat(), "results": results}
    output = {"evalId": f"eval-{day}", "results": summary, "config": {"tests": [{}] * (planned or 0)}}
    return dump(folder / f"{task}{day}.json", output)


WRITERS = {
    "lm-eval": lm_eval,
    "inspect-json": inspect_json,
    "inspect-eval": inspect_eval,
    "inspect-old-eval": partial(inspect_eval, old=True),
    "helm": helm,
    "promptfoo": promptfoo,
}


@pytest.fixture(params=WRITERS)
def write(request):
    return WRITERS[request.param]


def responses(path, **overrides):
    return [chunk.parse(at) for chunk in read_responses(path, overrides) for at in range(len(chunk.lines))]


def column(path, name, **overrides):
    return read_table(path, overrides)[name].to_list()


class TestEveryReader:
    def test_a_file_and_its_folder_give_the_same_responses(self, write, tmp_path):
        file = write(tmp_path)
        found, [run] = responses(file), describe(file)
        assert [each.score for each in found] == [1, 0, 1, 1]
        assert {(each.subject, each.skill, each.version, each.time) for each in found} == {
            ("acme/m", "sums", run.version, moment(1).timestamp())
        }
        assert (run.subject, run.scored, run.mean, run.planned, run.shortfall) == ("acme/m", 4, 0.75, 4, None)
        assert responses(tmp_path) == found
        assert read_table(tmp_path).select("id", "item", "score").rows() == [
            (each.id, each.item, each.score) for each in found
        ]

    def test_items_are_stable_across_runs_and_distinct_across_tasks(self, write, tmp_path):
        first = column(write(tmp_path / "a"), "item")
        rerun = column(write(tmp_path / "b", [(2, 1), (4, 0)], day=2), "item")
        assert rerun == [first[1], first[3]]
        assert len({*first, *column(write(tmp_path / "c", task="spelling"), "item")}) == 8

    def test_two_runs_are_two_versions_in_time_order(self, write, tmp_path):
        write(tmp_path / "a", [(1, 0)], day=9)
        write(tmp_path / "b", [(1, 1)], day=2)
        old, new = responses(tmp_path)
        assert (old.score, new.score) == (1, 0)
        assert (old.subject, old.item) == (new.subject, new.item)
        assert old.version != new.version

    def test_failed_and_unscored_samples_become_errors(self, write, tmp_path):
        file = write(tmp_path, [(1, 1), (2, FAILED), (3, UNSCORED), (4, 0)])
        found, [run] = responses(file), describe(file)
        assert [(each.score, bool(each.error)) for each in found] == [
            (1, False),
            (None, True),
            (None, True),
            (0, False),
        ]
        assert (run.scored, run.errored + run.unscored, run.mean) == (2, 2, 0.5)

    def test_repeats_stay_separate_rows_of_one_item(self, write, tmp_path):
        table = read_table(write(tmp_path, [(1, 1), (2, 0), (1, 1), (2, 1)]))
        assert table["score"].to_list() == [1, 0, 1, 1]
        assert (table["item"].n_unique(), table["id"].n_unique()) == (2, 4)

    def test_ids_survive_a_move_and_a_growing_folder(self, write, tmp_path):
        ids = column(write(tmp_path / "a"), "id")
        shutil.copytree(tmp_path / "a", tmp_path / "b")
        write(tmp_path / "b", day=2)
        both = column(tmp_path / "b", "id")
        assert (both[:4], len(set(both))) == (ids, 8)
        assert not set(ids) & set(column(tmp_path / "a", "id", version="again"))

    def test_flags_override_and_choose(self, write, tmp_path):
        flags = {"subject": "mine", "version": "v7", "step": 70, "scale": "qa", "metric": "other"}
        found, [run] = responses(write(tmp_path), **flags), describe(tmp_path, flags)
        assert [each.score for each in found] == [0, 1, 0, 0]
        assert {(each.subject, each.version, each.step, each.scale) for each in found} == {
            ("mine", "v7", 70, "qa")
        }
        assert (run.subject, run.version, run.step, run.metric) == ("mine", "v7", 70, "other")

    def test_an_unknown_metric_is_refused_with_the_choices(self, write, tmp_path):
        with pytest.raises(ValueError, match=r"has no metric 'bleu'; choose one of: .*other"):
            read_table(write(tmp_path), {"metric": "bleu"})

    def test_a_run_with_fewer_samples_than_planned_says_so(self, write, tmp_path):
        [run] = describe(write(tmp_path, planned=10))
        if write is promptfoo:  # it writes no output unless it finishes, so a filter took the rest
            assert (run.limited, run.planned, run.shortfall) == (True, 4, None)
            return
        assert (run.planned, run.scored) == (10, 4)
        assert run.shortfall == "it has 4 of 10 planned samples" or run.unscored == 6  # HELM lists them all

    def test_a_log_that_is_cut_short_is_refused_by_name(self, write, tmp_path):
        file = write(tmp_path)
        file.write_bytes(file.read_bytes()[:-30])
        with pytest.raises(ValueError, match=rf"{file.name}.*damaged or cut short"):
            read_table(tmp_path)


def test_describing_imports_no_table_library(tmp_path):
    for name, write in WRITERS.items():
        write(tmp_path / name, task=name)
    script = (
        "import sys; from ogive.streams.files import describe;"
        "print(len(describe(sys.argv[1])), {'polars', 'numba', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "6 set()\n"


def test_tables_are_not_taken_for_logs(tmp_path):
    row = {"subject": "a", "score": 1, "doc_id": 1, "results": {"alias": 1}, "evalId": "x"}
    for name in ("rows.jsonl", "rows.json"):
        file = dump_lines(tmp_path / name, [row, row])
        assert (describe(file), column(file, "score")) == ([], [1, 1])
    with pytest.raises(ValueError, match="is a table, and --metric"):
        read_table(file, {"metric": "acc"})
    with pytest.raises(ValueError, match="holds no log of"):
        read_table(tmp_path)


def test_a_range_is_asked_for_and_never_inferred(tmp_path):
    file = lm_eval(tmp_path, [(1, 1), (2, 7)])
    with pytest.raises(ValueError, match="acc runs from 1 to 7, outside 0 to 1; give its range"):
        responses(file)
    assert [(each.score, each.max_score) for each in responses(file, max_score=10)] == [(1, 10), (7, 10)]


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=100),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=4),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(JSON_VALUES, max_size=6), JSON_VALUES, st.integers(1, 90), st.sampled_from([None, 2]))
def test_streaming_equals_the_standard_parser_wherever_a_block_ends(rows, other, block, indent):
    text, taken = json.dumps({"a": other, "in": [{"rows": rows}], "z": 1.25e-7}, indent=indent), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_documents, "BLOCK_CHARACTERS", block)
        rest = json_documents.read_document(io.BytesIO(text.encode()), dict, {"in": [{"rows": taken.append}]})
    assert json.dumps([taken, rest]) == json.dumps([rows, {"a": other, "in": [{"rows": []}], "z": 1.25e-7}])


class TestLmEval:
    @pytest.mark.parametrize("named", [True, False])
    def test_one_of_two_filters_is_used_and_named(self, tmp_path, named):
        filters = {"strict": 0.0, "flexible": 1.0}
        lines = [lm_eval_line(n, name, exact_match=score) for name, score in filters.items() for n in (1, 2)]
        if not named:
            lines = [{key: line[key] for key in line if key not in ("filter", "metrics")} for line in lines]
        summary = {"sums": {"alias": "sums"} | {f"exact_match,{name}": 0 for name in filters}}
        file = lm_eval(tmp_path, planned=2, lines=lines, results=summary)
        assert (describe(file)[0].metric, column(file, "score")) == ("exact_match,strict", [0, 0])
        for wanted in ("flexible", "exact_match,flexible"):
            assert column(file, "score", metric=wanted) == [1, 1]

    def test_an_accuracy_is_preferred_to_a_perplexity_or_a_corpus_metric(self, tmp_path):
        line = lm_eval_line(1, perplexity=-3.2, bleu=["a", "b"], bleu_max=0.0, bleu_acc=True)
        file = lm_eval(tmp_path, lines=[line], higher_is_better={"sums": {"perplexity": False}})
        [run] = describe(file)
        assert (run.metric, run.metrics) == ("bleu_acc", ("perplexity", "bleu_max", "bleu_acc"))

    @pytest.mark.parametrize(
        ("arguments", "expected"),
        [
            ("pretrained=acme/m,revision=step1000", ("acme/m", "step1000", 1000)),
            (
                {"pretrained": "acme/m", "revision": "stage1-step5-tokens9B"},
                ("acme/m", "stage1-step5-tokens9B", 5),
            ),
            ("pretrained=base,peft=out/sft/checkpoint-40", ("out/sft", "checkpoint-40", 40)),
            ("pretrained=acme/m,revision=step10k", ("acme/m", "step10k", None)),
            ({}, ("hf", "2026-03-01T09-30-00.000001", None)),
        ],
    )
    def test_subject_version_and_step(self, tmp_path, arguments, expected):
        [found] = responses(lm_eval(tmp_path, [(1, 1)], config={"model": "hf", "model_args": arguments}))
        assert (found.subject, found.version, found.step) == expected

    def test_a_results_file_stands_for_all_its_tasks(self, tmp_path):
        counts = {"sums": {"original": 9, "effective": 4}, "sums_hard": {"original": 5, "effective": 5}}
        file = lm_eval(tmp_path, **{"n-samples": counts})
        [results] = tmp_path.glob("results_*")
        assert [(run.task, run.limited, run.shortfall) for run in describe(results)] == [
            ("sums", True, None),
            ("sums_hard", False, "it has 0 of 5 planned samples"),
        ]
        file.unlink()
        with pytest.raises(ValueError, match=r"has no samples: .*--log_samples"):
            read_table(results)

    def test_samples_that_were_moved_renamed_or_gzipped(self, tmp_path):
        file = lm_eval(tmp_path)
        (moved := tmp_path / "acme__m").mkdir()
        (moved / f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes()))
        assert read_table(moved).drop("id", "time").equals(read_table(file).drop("id", "time"))
        old, new = (shutil.copy(file, moved / name) for name in ("old.jsonl", "new.jsonl"))
        assert column(old, "item") == column(new, "item") == ["hash1", "hash2", "hash3", "hash4"]

    def test_a_bad_line_is_named(self, tmp_path):
        with pytest.raises(ValueError, match=r"\.jsonl:2: .*doc_id"):
            read_table(lm_eval(tmp_path, lines=[lm_eval_line(1, acc=1), {"acc": 1}]))


class TestInspect:
    def test_values_grades_and_the_headline(self, tmp_path):
        log = inspect_log([(n, 1) for n in range(6)])
        for sample, value in zip(log["samples"], ["P", "N", "Yes", "0.25", True, "unsure"], strict=True):
            sample["scores"]["rubric"] = {"value": {"style": 0, "facts": value}}
        log["results"]["headline"] = {"scorer": "rubric", "score": "facts"}
        file = dump(tmp_path / "log.json", log)
        assert (describe(file)[0].metric, column(file, "score")) == (
            "rubric.facts",
            [0.5, 0, 1, 0.25, 1, None],
        )

    def test_cancelled_running_and_limited_runs(self, tmp_path):
        [cancelled] = describe(inspect_eval(tmp_path, status="cancelled", config={"limit": 4}))
        assert (cancelled.shortfall, cancelled.limited) == ("its status is cancelled", True)
        plan = {"dataset": {"sample_ids": [1, 2, 3, 4]}, "config": {"epochs": 2}}
        [unfinished] = describe(inspect_eval(tmp_path, running=True, **plan))
        assert unfinished.shortfall == "its status is unfinished and it has 4 of 8 planned samples"

    def test_a_retry_replaces_the_failed_attempt_and_a_merged_log_its_shards(self, tmp_path):
        inspect_json(tmp_path, SAMPLES[:2], status="error", task_id="same")
        merged = inspect_eval(tmp_path, day=2, task_id="same")
        inspect_eval(merged.with_suffix(".shards") / "0", SAMPLES[:1])
        [run] = describe(tmp_path)
        assert (run.path, run.status, run.scored) == (str(merged), "finished", 4)

    @pytest.mark.parametrize("skipped", [0, 10])
    def test_ids_given_after_a_shuffle_are_not_trusted(self, tmp_path, skipped):
        dataset = {"shuffled": True, "sample_ids": [1, 2, 3, 4]}
        moved = dataset | {"sample_ids": [skipped + n for n in dataset["sample_ids"]]}
        log = inspect_log(dataset=moved, config={"limit": [skipped, skipped + 4]})
        for sample in log["samples"]:
            sample["id"] = skipped + 5 - sample["id"]
        reshuffled = column(dump(tmp_path / "log.json", log), "item")
        assert column(inspect_eval(tmp_path, dataset=dataset), "item") == reshuffled[::-1]

    def test_only_arguments_that_select_data_enter_an_item(self, tmp_path):
        file = inspect_json(tmp_path, task_args_passed={"subset": "hard", "temperature": 0})
        assert column(file, "item")[0].startswith("sums:subset=hard/")

    def test_awkward_text_fits_a_response(self, tmp_path):
        log = inspect_log([("x" * 300 + "a", FAILED), ("x" * 300 + "b", 1)])
        log["samples"][0] |= {"metadata": {"subject": "a;b"}, "error": {"message": "cut \ud83d"}}
        failed, passed = responses(dump(tmp_path / "log.json", log))
        assert (failed.skill, failed.error) == (("a;b",), "failed: cut ?")
        assert failed.item != passed.item


class TestHelm:
    def test_a_suite_is_one_version(self, tmp_path):
        suite = tmp_path / "runs" / "step200"
        helm(suite, task="sums", day=1)
        helm(suite, task="spelling", day=2, method="generation")
        assert [(run.version, run.step, run.metric) for run in describe(tmp_path)] == [
            ("step200@2026-03-02T09:30:00Z", 200, "exact_match"),
            ("step200@2026-03-02T09:30:00Z", 200, "quasi_exact_match"),
        ]

    def test_perturbed_copies_are_left_out(self, tmp_path):
        stats = json.loads((file := helm(tmp_path)).read_text())
        wrong = [{"name": {"name": "exact_match"}, "mean": 0}]
        dump(file, [*stats, {"instance_id": "id1", "perturbation": {"name": "typos"}, "stats": wrong}])
        [run] = describe(file)
        assert (run.mean, run.notes) == (0.75, ("perturbed copies of instances are left out",))

    def test_bookkeeping_is_never_taken_for_a_score(self, tmp_path):
        with pytest.raises(ValueError, match="choose one with --metric: num_references"):
            read_table(helm(tmp_path, [(1, UNSCORED)]))


class TestPromptfoo:
    def test_each_column_is_a_subject(self, tmp_path):
        columns = [("a", 0), ("b", 1), ("b", 2)]
        results = [each for name, at in columns for each in promptfoo_results(provider=name, prompt=at)]
        file = promptfoo(tmp_path, results=results[:-1])
        assert [(run.subject, run.shortfall) for run in describe(file)] == [
            ("a", None),
            ("b (prompt=p1)", None),
            ("b (prompt=p2)", "it has 3 of 4 planned samples"),
        ]
        assert len(set(column(file, "item"))) == 4

    def test_json_lines_and_the_graded_score(self, tmp_path):
        file = dump_lines(tmp_path / "out.jsonl", promptfoo_results())
        assert column(file, "item") == column(promptfoo(tmp_path), "item")
        assert column(file, "score", metric="score") == [0.75, 0, 0.75, 0.75]


def test_replay_names_the_metric_once(tmp_path):
    for day in (1, 2):
        lm_eval(tmp_path / "logs", day=day)
    arguments = [tmp_path / "logs", "--out", tmp_path / "out", "--metric", "other", "--as-subject", "mine"]
    result = CliRunner().invoke(app, ["replay", *map(str, arguments)])
    assert result.exit_code == 0, result.output
    assert result.stderr.count("lm-eval: scores are other") == 1
    assert column(tmp_path / "out" / "predictions.csv", "subject") == ["mine"] * 8


def test_sending_a_growing_folder_counts_each_sample_once(tmp_path):
    logs = tmp_path / "logs"
    with worker(tmp_path, {}) as served, Client(served.url) as client:
        for day in (1, 2):
            for path in (inspect_eval(logs, day=day), logs):
                result = CliRunner().invoke(
                    app, ["send", str(path), "--url", client.url, "--as-subject", "m"]
                )
                assert result.exit_code == 0, result.output
        assert client.subject("m").responses == 8
