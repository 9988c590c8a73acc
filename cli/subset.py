"""`ogive subset` picks the items worth running, and `ogive estimate` gives the full score from their run."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from .reading import stated_settings
from .terminal import (
    BankFile,
    Config,
    MaxScore,
    Metric,
    MinScore,
    OneScale,
    OneStep,
    OneSubject,
    OneVersion,
    check_targets,
    err,
    format_option,
    out,
    overrides_of,
    reporting_bad_input,
    waiting,
)

if TYPE_CHECKING:
    from ogive.analysis.evals.benchmark import Benchmark
    from ogive.schema.column_names import Overrides

_EARLIER = "Earlier runs of the whole benchmark: files of responses, eval logs or folders of logs."


def subset(
    earlier: Annotated[list[Path] | None, typer.Argument(help=_EARLIER)] = None,
    size: Annotated[int, typer.Option("--size", "-k", min=1, help="How many items to pick.")] = 50,
    bank: BankFile = None,
    target: Annotated[
        Path | None,
        typer.Option("--out", metavar="FILE", help="The CSV file for the items, in place of the terminal."),
    ] = None,
    scale: OneScale = None,
    metric: Metric = None,
    min_score: MinScore = None,
    max_score: MaxScore = None,
    config: Config = None,
) -> None:
    """Pick the fixed items that best predict the full score, from earlier runs or a bank."""
    import polars as pl

    from ogive.formats.text.writing import write_csv

    with reporting_bad_input(), waiting():
        check_targets([target], [*(earlier or []), bank])
        reading = overrides_of(config, metric=metric, min_score=min_score, max_score=max_score)
        benchmark = _benchmark(earlier, bank, reading, scale, config)
        chosen = pl.DataFrame({"item": benchmark.subset(size)})
        if benchmark.sample_ids:
            chosen = chosen.with_columns(sample=pl.col("item").replace(benchmark.sample_ids))
        write_csv(chosen, target or typer.get_binary_stream("stdout"))
        err.print(f"picked {size:,} of {len(benchmark.items):,} items")
        if accuracy := benchmark.accuracy(size):
            err.print(
                f"on {accuracy.runs} held-out runs the full score was missed by {100 * accuracy.error:.1f}"
                f" points on average; {size:,} random items miss it by {100 * accuracy.random_error:.1f}"
            )


def estimate(
    run: Annotated[Path, typer.Argument(help="A run of some of the benchmark's items.")],
    earlier: Annotated[list[Path] | None, typer.Option("--from", metavar="FILE", help=_EARLIER)] = None,
    bank: BankFile = None,
    output: Annotated[Literal["text", "json"], format_option] = "text",
    scale: OneScale = None,
    subject: OneSubject = None,
    version: OneVersion = None,
    step: OneStep = None,
    metric: Metric = None,
    min_score: MinScore = None,
    max_score: MaxScore = None,
    config: Config = None,
) -> None:
    """Estimate the score on a whole benchmark from a run of some of its items.

    --subject, --version and --step choose within RUN, and never among the earlier runs.
    """
    import msgspec

    from ogive.analysis.evals.runs import read_run

    with reporting_bad_input(), waiting():
        reading = overrides_of(config, metric=metric, min_score=min_score, max_score=max_score)
        found = read_run(run, reading, scale=scale, subject=subject, version=version, step=step)
        benchmark = _benchmark(earlier, bank, reading, scale, config)
        benchmark.lower_is_better.update(found.items.filter(lower_is_better=True)["item"])
        benchmark.lower_is_better.difference_update(found.items.filter(lower_is_better=False)["item"])
        result = benchmark.estimate(dict(found.items["item", "score"].rows()))
    for remark in dict.fromkeys([*found.notes, *(line for log in found.logs for line in log.remarks())]):
        err.print(remark)
    if output == "json":
        typer.echo(msgspec.json.format(msgspec.json.encode(result)))
        return
    out.print(f"full score: {result.score:.1f} points (95% interval {result.low:.1f} to {result.high:.1f})")
    out.print(f"ability: {result.theta:z.2f} (se {result.se:.2f})")
    out.print(
        f"from {result.items:,} of {len(benchmark.items):,} items; {len(result.errors):,} gave no score"
    )


def _benchmark(
    earlier: list[Path] | None,
    bank: Path | None,
    reading: "Overrides",
    scale: str | None,
    config: Path | None,
) -> "Benchmark":
    from ogive.analysis.evals.benchmark import Benchmark

    if earlier and not bank:
        return Benchmark.from_results(earlier, reading, scale)
    stated = stated_settings(config, scale, bank=bank)
    if not earlier and "bank" in stated:
        benchmark = Benchmark.from_bank(stated["bank"])
        if stated.get("lower_is_better"):  # the bank describes turned scores
            benchmark.lower_is_better.update(benchmark.items)
        return benchmark
    raise ValueError("give either earlier runs or --bank")
