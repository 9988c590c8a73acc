"""The gate's findings in words: plain text for a terminal, Markdown for a pull request."""

import re
from collections.abc import Callable, Iterator, Sequence

from ogive.formats.text.wording import counted

from .checkpoints import Selection
from .comparison import Change, Comparison, Coverage
from .judge_summary import Judges
from .ratios import Ratio
from .release import GateReport

PARTS_SHOWN = 30
ITEMS_SHOWN = 10

_HEADER = ("", "Items", "Old", "New", "Change", "95% interval", "p", "Could show", "")

Quote = Callable[[str], str]


def as_text(result: Comparison) -> str:
    table = _aligned(_table(result, _printable))
    verdict, summary = _headline(result, _printable)
    return "\n".join([f"{verdict.upper()}: {summary}", "", *table, "", *_details(result, _printable)])


def as_markdown(result: Comparison) -> str:
    header, *rows = _table(result, _code)
    rule = [":--", *["--:"] * (len(header) - 2), ":--"]
    table = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    verdict, summary = _headline(result, _code)
    details = [f"- {line}" for line in _details(result, _code)]
    return "\n".join([f"**{verdict}:** {summary}", "", *table, "", *details])


def report_as_text(report: GateReport) -> str:
    if report.only:
        return as_text(report.only)
    verdict, summary = _report_headline(report, _printable)
    sections = [f"{_printable(name)}\n{as_text(result)}" for name, result in report.comparisons.items()]
    lines = list(_report_details(report, _printable))
    return "\n\n".join(["\n".join([f"{verdict.upper()}: {summary}", *lines]), *sections])


def report_as_markdown(report: GateReport) -> str:
    if report.only:
        return as_markdown(report.only)
    verdict, summary = _report_headline(report, _code)
    sections = [f"### {_code(name)}\n\n{as_markdown(result)}" for name, result in report.comparisons.items()]
    lines = [f"- {line}" for line in _report_details(report, _code)]
    return "\n\n".join([f"**{verdict}:** {summary}", "\n".join(lines), *sections])


def _report_headline(report: GateReport, quote: Quote) -> tuple[str, str]:
    checks: list[tuple[str, Comparison | Ratio]] = [*report.comparisons.items(), *report.ratios.items()]
    summary = (
        f"{counted(len(checks), 'check')} at one false-alarm rate of {100 * report.false_alarm_rate:g}%."
    )
    if fallen := [quote(name) for name, check in checks if check.verdict == "regression"]:
        summary += f" It regressed in {_some(fallen, len(fallen), 3)}."
    return report.verdict.capitalize(), summary


def _report_details(report: GateReport, quote: Quote) -> Iterator[str]:
    for name, result in report.comparisons.items():
        overall = result.overall
        yield f"{quote(name)}: {result.verdict}, {overall.change:+z.1f} points ({_interval(overall)})"
    for name, ratio in report.ratios.items():
        high = "no bound" if ratio.high is None else f"{ratio.high:.2f}"
        factor = "from zero" if ratio.ratio is None else f"{ratio.ratio:.2f} times"
        yield (
            f"{quote(name)}: {ratio.verdict}, {ratio.old:.4g} to {ratio.new:.4g}, {factor}"
            f" ({ratio.low:.2f} to {high}); limit {ratio.limit:g}"
        )
    yield from (f"Incomplete: {quote(reason)}" for reason in report.incomplete)
    yield from (f"Note: {quote(note)}" for note in report.notes)


def selection_as_text(selection: Selection) -> str:
    best, *tied = [_printable(each.name) for each in selection.checkpoints if each.standing != "worse"]
    others = "every other is worse"
    if tied:
        others = f"these cannot be told from it: {_some(tied, len(tied), ITEMS_SHOWN)}"
    rows = [("", "Items", "Score", "From the best", "95% interval", "")]
    for each in selection.checkpoints:
        interval = "" if each.standing == "best" else f"{each.low:+z.1f} to {each.high:+z.1f}"
        figures = f"{each.items:,}", f"{each.score:.1f}", f"{each.gap:+z.1f}"
        rows.append((_printable(each.name), *figures, interval, each.standing))
    notes = [f"Note: {_printable(note)}" for note in selection.notes]
    return "\n".join([f"BEST: {best}; {others}.", "", *_aligned(rows), *notes])


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), verdict]).rstrip()
        for name, *cells, verdict in rows
    ]


def _printable(text: str) -> str:
    """Keeps a line break or a terminal's escape code in a name from acting."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _code(text: str) -> str:
    """As code, a name is no link, image, mention or markup."""
    text = _printable(text)
    if not re.search(r"[`|\\<]", text):
        return f"`{text}`"
    return "<code>" + re.sub(r"[^A-Za-z0-9 ]", lambda found: f"&#{ord(found[0])};", text) + "</code>"


def _headline(result: Comparison, quote: Quote) -> tuple[str, str]:
    overall = result.overall
    summary = (
        f"from {quote(result.old.name)} to {quote(result.new.name)} the score changed by"
        f" {overall.change:+z.1f} points ({_interval(overall)})."
    )
    if fallen := [_label(part, quote) for part in result.parts if part.verdict == "regression"]:
        summary += f" It regressed in {_some(fallen, len(fallen), 3)}."
    if result.verdict == "ambiguous":
        summary += " The judges changed too, and the data cannot tell their part from the model's."
    elif result.judges and result.judges.shift:
        summary += " That is net of the judges."
    if result.verdict == "incomplete":
        summary += " The runs cannot vouch for a pass; --allow-incomplete judges what they have."
    elif result.passed and overall.smallest_drop is None:
        summary += " These runs were too small, or scored too low, to be likely to show any drop."
    return result.verdict.capitalize(), summary


def _table(result: Comparison, quote: Quote) -> list[Sequence[str]]:
    shown = sorted(result.parts, key=lambda part: part.verdict is None)[:PARTS_SHOWN]
    return [_HEADER, *(_row(change, quote) for change in (result.overall, *shown))]


def _row(change: Change, quote: Quote) -> Sequence[str]:
    return (
        _label(change, quote),
        f"{change.items:,}",
        f"{change.old:.1f}",
        f"{change.new:.1f}",
        f"{change.change:+z.1f}",
        _interval(change),
        f"{change.p_value:.3f}",
        "n/a" if change.smallest_drop is None else f"{change.smallest_drop:.1f}",
        change.verdict or "",
    )


def _label(change: Change, quote: Quote) -> str:
    return change.kind if change.name is None else f"{change.kind} {quote(change.name)}"


def _interval(change: Change) -> str:
    return f"{change.low:+z.1f} to {change.high:+z.1f}"


def _details(result: Comparison, quote: Quote) -> Iterator[str]:
    yield from (f"Incomplete: {quote(reason)}" for reason in result.incomplete)
    if result.judges:
        yield from _judges(result.judges, quote)
    if len(result.parts) > PARTS_SHOWN:
        yield f"{len(result.parts) - PARTS_SHOWN:,} more skills and tags are in the JSON output."
    if (drop := result.overall.smallest_drop) is not None:
        yield f"Smallest drop that the data could have shown: {drop:.1f} points overall, with 80% power."
    for direction, flips in ("worse", result.worse), ("better", result.better):
        yield f"Items flipped to {direction}: {_items([flip.item for flip in flips], quote)}"
    for side, run in ("OLD", result.old), ("NEW", result.new):
        yield f"{side}: {_coverage(run, quote)}"
    yield from (f"Note: {quote(note)}" for note in result.notes)
    method = "Paired by item" if result.method == "paired" else "Linked through the bank"
    if result.clusters:
        method += f", in {result.clusters:,} clusters"
    direction = "lower" if result.lower_is_better else "higher"
    yield (
        f"{method}; {direction} is better; margin {result.margin:g} points;"
        f" false-alarm rate {100 * result.false_alarm_rate:g}% over all tests."
    )


def _judges(judges: Judges, quote: Quote) -> Iterator[str]:
    old, new = (_some([*map(quote, names[:3])], len(names), 3) for names in (judges.old, judges.new))
    yield f"Judges: {old} in OLD; {new} in NEW. Outputs that several graded: {judges.links:,}."
    if judges.shift is None:
        yield (
            "To settle it, have NEW's judges grade these outputs of OLD, and add the grades to OLD:"
            f" {_items(judges.regrade, quote)}"
        )
    elif judges.shift:
        yield (
            f"The change of judges moved the score by {judges.shift:+z.1f} points ({judges.low:+z.1f} to"
            f" {judges.high:+z.1f}), which is taken out. Flipped items are as graded."
        )


def _coverage(run: Coverage, quote: Quote) -> str:
    faults = {"errored": run.errored, "unscored": run.unscored, "missing": run.missing}
    counts = ", ".join(f"{fault} {_items(items, quote)}" for fault, items in faults.items())
    return f"items {run.items:,}, samples {run.samples:,}, {counts}"


def _items(items: list[str], quote: Quote) -> str:
    shown = [quote(item) for item in items[:ITEMS_SHOWN]]
    return f"{len(items):,} ({_some(shown, len(items), ITEMS_SHOWN)})" if items else "0"


def _some(names: list[str], count: int, most: int) -> str:
    return ", ".join(names[:most]) + (f" and {count - most:,} more" if count > most else "")
