"""The readers of logs and exports: time and peak memory on large files, and totals beside the tools' own.

python -m benchmarks.readers lm-eval [--size 250000]       a samples file of 4 KB a line
python -m benchmarks.readers inspect [--size 100000] [--peer PYTHON] [--calls CALL...]
python -m benchmarks.readers platforms [--size 200000]     exports, statements and a mapped topic's messages
python -m benchmarks.readers totals FOLDER                 real logs, of any of the four tools

PYTHON is an interpreter that has inspect-ai. Every reading runs in a process of its own, on one thread, and
its CPU time is taken without imports. Memory is read from Linux's /proc. --keep DIR reuses the large logs.
"""

import argparse
import hashlib
import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ogive.schema.mapping import Mapping
from ogive.streams.files import describe

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

CALLS = {
    "describe": ("ogive.streams.files", "sum(run.responses for run in describe(path))"),
    "read_table": ("ogive.streams.files", "len(read_table(path))"),
    "read_responses": ("ogive.streams.files", "sum(len(chunk.lines) for chunk in read_responses(path))"),
    "read_eval_log_sample_summaries": ("inspect_ai.log", "len(read_eval_log_sample_summaries(path))"),
    "read_eval_log": ("inspect_ai.log", "len(read_eval_log(path).samples)"),
}
TIMING = """
import re, sys, time
from {module} import {name}
path, start = sys.argv[1], time.process_time()
samples = {call}
seconds = time.process_time() - start
peak = int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1024
print(f"{name}: {{samples:,}} samples, {{seconds:.2f}} s, peak {{peak:,.0f}} MB")
"""
STAMP = "2026-03-01T09-30-00.000001"


def texts(words):
    chance = random.Random(0)
    return [" ".join(f"w{chance.randrange(5000)}" for _ in range(words)) for _ in range(997)]


def write_lm_eval(path, size):
    prompts = texts(330)
    with path.open("w") as file:
        for n in range(size):
            prompt = prompts[n % len(prompts)]
            line = {"doc_id": n, "doc": {"question": prompt}, "arguments": {"gen_args_0": {"arg_0": prompt}}}
            line |= {"filtered_resps": ["4"], "filter": "none", "metrics": ["acc"], "acc": float(n % 3 > 0)}
            line["doc_hash"] = hashlib.sha256(f"{n} {prompt}".encode()).hexdigest()
            print(json.dumps(line), file=file)


def write_inspect(path, size):
    """Each sample is one question and one answer, with no events: the least that Inspect has to parse."""
    questions, summaries = texts(40), []
    spec = {
        "run_id": "r",
        "task_id": "t",
        "created": "2026-03-01T09:30:00+00:00",
        "task": "quiz",
        "model": "a/m",
    }
    spec |= {"dataset": {"sample_ids": list(range(size))}, "config": {}}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
        for n in range(size):
            question = f"{n}. {questions[n % len(questions)]}"
            answer = {"id": f"a{n}", "role": "assistant", "content": questions[-n % len(questions)]}
            shared = {
                "id": n,
                "epoch": 1,
                "input": question,
                "target": "A",
                "metadata": {"subject": f"s{n % 57}"},
            }
            shared["scores"] = {
                "choice": {"value": "ICC"[n % 3], "answer": "A", "explanation": answer["content"]}
            }
            messages = [{"id": f"q{n}", "role": "user", "content": question}, answer]
            sample = shared | {
                "messages": messages,
                "output": {"model": "m", "choices": [{"message": answer}]},
            }
            archive.writestr(f"samples/{n}_epoch_1.json", json.dumps(sample))
            summaries.append(shared | {"completed": True})
        archive.writestr("summaries.json", json.dumps(summaries))
        archive.writestr("header.json", json.dumps({"version": 2, "status": "success", "eval": spec}))


def assistments_lines(size):
    """As the real export: by skill, with an answer in five repeated under a second skill."""
    yield "order_id,user_id,problem_id,correct,skill_id," + ",".join(f"other{n}" for n in range(25))
    for n in range(size):
        answer = n * 7919 % (size * 4 // 5)
        yield f"{answer},{answer % 4001},{answer % 17_003},{answer % 2},{n * 120 // size}" + ",22763" * 25


def datashop_lines(size):
    yield "Anon Student Id\tProblem Name\tStep Name\tFirst Transaction Time\tFirst Attempt\tKC (Default)"
    for n in range(size):
        moment = time.strftime("%Y-%m-%d %H:%M:%S.0", time.gmtime(1e9 + n % 500 * 3600 + n // 500))
        yield f"s{n // 500}\tp{n % 997}\tR{n % 9}\t{moment}\t{'in' * (n % 2)}correct\tk{n % 50}~~k{n % 7}"


def xapi_lines(size):
    for n in range(size):
        question = {
            "id": f"https://lms.example/questions/{n % 997}",
            "definition": {"interactionType": "choice"},
        }
        statement = {"id": f"00000000-0000-4000-8000-{n:012d}", "object": question}
        statement["actor"] = {"account": {"homePage": "https://lms.example", "name": str(n % 4001)}}
        statement["verb"] = {"id": "http://adlnet.gov/expapi/verbs/answered", "display": {"en": "answered"}}
        statement["result"] = {"score": {"raw": n % 4, "min": 0, "max": 3}, "response": "b"}
        yield json.dumps(statement | {"timestamp": time.strftime("%FT%TZ", time.gmtime(2e9 - n))})


def time_messages(size):
    """What the service does to a platform's topic, without Kafka, in its rounds of 10,000."""
    from ogive.formats.tables.messages import convert_messages

    rules = {"subject": "user.id", "item": "task.id", "time": {"path": "at", "unit": "ms"}}
    rules |= {"score": {"path": "result.mark", "values": {"ok": 1, "ko": 0}}, "where": {"type": "answer"}}
    messages = [
        json.dumps(
            {"type": "answer", "user": {"id": n % 4001}, "task": {"id": f"q{n % 997}"}, "at": 1.7e12 + n}
            | {"result": {"mark": "ok" if n % 3 else "ko"}}
        ).encode()
        for n in range(10_000)
    ]
    ids, times, mapping = list(map(str, range(10_000))), [0.0] * 10_000, Mapping.parse(rules)
    start = time.process_time()
    done = sum(len(convert_messages(messages, ids, times, mapping).responses) for _ in range(size // 10_000))
    print(f"mapped messages: {done / (time.process_time() - start):,.0f} a second")


def time_platforms(size):
    writers = {"assistments.csv": assistments_lines, "datashop.txt": datashop_lines, "xapi.jsonl": xapi_lines}
    with tempfile.TemporaryDirectory() as scratch:
        for name, lines in writers.items():
            with (path := Path(scratch, name)).open("w") as file:
                file.writelines(line + "\n" for line in lines(size))
            time_calls(path, ["read_table"], None)
    time_messages(size)


def time_calls(path, names, peer):
    print(f"{path.name}: {path.stat().st_size / 1e6:,.0f} MB", flush=True)
    for name in names:
        module, call = CALLS[name]
        if python := sys.executable if module.startswith("ogive") else peer:
            script = TIMING.format(module=module, name=name, call=call)
            subprocess.run(
                [python, "-c", script, path], check=True, env=os.environ | {"POLARS_MAX_THREADS": "1"}
            )


def own_mean(run):
    """The mean that the tool itself reports for a run, or None."""
    path = Path(run.path)
    if run.tool == "lm-eval":
        for file in path.parent.glob(f"*_{path.stem.rsplit('_', 1)[-1]}.json"):
            metric = run.metric if "," in run.metric else f"{run.metric},none"
            return json.loads(file.read_bytes())["results"][run.task][metric]
    elif run.tool == "Inspect":
        text = zipfile.ZipFile(path).read("header.json") if path.suffix == ".eval" else path.read_bytes()
        for score in (json.loads(text).get("results") or {}).get("scores", []):
            name, _, reducer = run.metric.partition(",")
            is_named = name in (score["name"], f"{score['scorer']}.{score['name']}")
            if is_named and (score.get("reducer") or "mean") == (reducer or "mean"):
                return next(iter(score["metrics"].values()))["value"]
    elif run.tool == "HELM" and (path / "stats.json").exists():
        stats = json.loads((path / "stats.json").read_bytes())
        stats = [s for s in stats if s["name"].get("split") == "test"] or stats
        means = [
            s["mean"] for s in stats if s["name"]["name"] == run.metric and "perturbation" not in s["name"]
        ]
        return means[0] if len(means) == 1 else None  # HELM reports each split apart
    elif run.tool == "promptfoo" and path.suffix == ".json":
        columns = json.loads(path.read_bytes())["results"]["prompts"]
        counts = columns[[other.subject for other in describe(path)].index(run.subject)]["metrics"]
        return counts["testPassCount"] / (counts["testPassCount"] + counts["testFailCount"])
    return None


def compare_totals(folder):
    differing = 0
    for run in describe(folder):
        own = own_mean(run) if run.scored else None
        differs = own is not None and not math.isclose(own, run.mean, abs_tol=1e-9)
        differing += differs
        verdict = "no summary" if own is None else f"DIFFERS from {own}" if differs else "agrees"
        print(f"{run.tool} {run.task} {run.metric}: mean {run.mean} of {run.scored:,}; {verdict}")
    return differing


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=["lm-eval", "inspect", "platforms", "totals"])
    parser.add_argument("folder", nargs="?", type=Path, default=Path())
    parser.add_argument("--size", type=int)
    parser.add_argument("--peer")
    parser.add_argument("--calls", nargs="*", choices=list(CALLS), default=list(CALLS))
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    if options.job == "totals":
        sys.exit(compare_totals(options.folder) > 0)
    if options.job == "platforms":
        sys.exit(time_platforms(options.size or 200_000))
    is_inspect = options.job == "inspect"
    size = options.size or (100_000 if is_inspect else 250_000)
    with tempfile.TemporaryDirectory() as scratch:
        name = f"quiz{size}.eval" if is_inspect else f"samples_quiz{size}_{STAMP}.jsonl"
        if not (path := Path(options.keep or scratch, name)).exists():
            (write_inspect if is_inspect else write_lm_eval)(path, size)
        time_calls(path, options.calls, options.peer if is_inspect else None)


if __name__ == "__main__":
    main()
