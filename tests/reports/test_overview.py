import re
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest

from ogive.cli.replay import replay_into
from ogive.reports.pages.overview import MAX_ALERTS, MAX_PLOTS, PredictionAccuracy, Summary, write_report
from ogive.reports.plotting.plots import ALERT_COLOURS, MAX_POINTS, Mark, _outline, place, trajectory_plot
from ogive.schema.events import Rejection
from ogive.schema.outputs import Alert
from ogive.schema.settings import Settings


def trajectories(names, scale="default", axis="order", times=(1.0, 5.0, 9.0)):
    """The nth subject ends at ability n, after 10 + n responses."""
    return pl.DataFrame(
        {"scale": scale, "role": "subject", "name": name, "axis": axis, "responses": 10 + n}
        | {"time": time, "mean": n * time / times[-1], "sd": 0.5}
        for n, name in enumerate(names)
        for time in times
    )


def alert(name, **changes):
    fields = {"id": name, "scale": "default", "name": name, "kind": "regression", "severity": "warning"}
    fields |= {"time": None, "since": None, "step": None, "sequence": 8, "since_sequence": 4, "url": None}
    fields |= {"change": -0.8, "low": -1.1, "high": -0.5, "version": None, "message": f"{name} fell"}
    return Alert(**fields | changes)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.attributes, self.parts = html, [], [], []
        self.feed(html)
        self.text = " ".join("".join(self.parts).split())
        self.drawn = re.findall(r"<header><strong><bdi>(.*?)</bdi>", html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.parts.append(data)


@pytest.fixture
def report(tmp_path):
    def report(frame, alerts=(), title="log.csv", **summary):
        summary = Summary(**{"responses": 1200, "subjects": 30, "items": 9} | summary)
        write_report(
            tmp_path / "report.html", title=title, trajectories=frame, alerts=alerts, summary=summary
        )
        return Page((tmp_path / "report.html").read_text(encoding="utf-8"))

    return report


def test_the_report_says_what_happened_and_draws_the_alerted_then_the_busiest(report):
    alerts = [alert("s1"), alert("s2", severity="critical", change=-0.6), alert("s1", status="resolved")]
    page = report(
        trajectories(f"s{n}" for n in range(31)),
        alerts,
        rejected={"out_of_range": 2},
        first_rejections=[Rejection("out_of_range", "score", "is too high", "log.csv:7", b"")],
        accuracy={"default": PredictionAccuracy(0.7812, 0.5)},
    )
    for sentence in [
        "measured 30 subjects from 1,200 responses. It found 2 regressions. 1 alert is still firing.",
        "subject s2, which fell by 0.60 logits. 2 rows could not be used",
        "log.csv:7",
        "median of 31 subjects is 15.00 logits, and four in five lie between 3.00 and 27.00",
        "an AUC of 0.781 and a log loss of 0.500",
        "12 of 31 subjects",
        "40 responses · latest 30.00 (29.02 to 30.98)",
    ]:
        assert sentence in page.text
    assert page.drawn == ["s2", "s1", *(f"s{n}" for n in range(30, 20, -1))]
    marked = [ALERT_COLOURS["regression"] in svg for svg in re.findall("<svg.*?</svg>", page.html, re.S)]
    assert marked == [False, True, True, *[False] * 10]


def test_names_stay_text_and_the_page_needs_nothing_else(report):
    names = [
        "<script>alert(1)</script>",
        '" onmouseover="' + "x" * 240,
        r"$\frac{$",
        "学生 🎓",
        "{{ 7 * 7 }}",
    ]
    scale = "</title><img src=x>"
    alerts = [alert(name, scale=scale, skill=name, version=name, url="javascript:x") for name in names]
    page = report(trajectories(names, scale), alerts, title=scale)
    assert all(name in page.text for name in [*names, scale])
    assert not {"script", "img", "link", "a", "iframe"} & set(page.tags)
    assert not [name for name, _ in page.attributes if name.startswith("on") or name == "src"]
    assert all(value.startswith("#") for name, value in page.attributes if name.endswith("href"))


def test_the_page_is_bounded_and_says_what_it_leaves_out(report):
    frame = pl.concat(trajectories("abcd", f"scale {n}") for n in range(60))
    page = report(frame, [alert("a", id=str(n), scale="scale 59") for n in range(500)])
    assert page.tags.count("svg") == MAX_PLOTS
    assert page.text.count("a fell") == MAX_ALERTS
    assert "50 most urgent of 500 alerts" in page.text
    assert "50 of 60 scales are listed. The first 6 are drawn" in page.text
    assert page.text.index("Scale scale 59") < page.text.index("Scale scale 0")


def test_a_report_of_nothing_says_so(report):
    page = report(pl.DataFrame(), responses=0, subjects=0, rejected={"not_json": 1})
    assert "No response was scored, so nothing was measured. 1 row could not be used" in page.text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("axis", ["time", "step", "order"])
@pytest.mark.parametrize("span", [0, 1e-3, 40, 150, 9e3, 4e4, 2e5, 7e5, 4e6, 2e7, 2e8])
def test_any_span_is_drawn_without_a_warning(axis, span):
    time = np.array([0, span]) + (1.7e9 if axis == "time" else 1)
    assert trajectory_plot(time, np.zeros(2), np.ones(2), axis=axis).count("<text") >= 5


def points_of(path):
    return np.array(re.findall(r"[\d.]+", path), float).reshape(-1, 2)


def test_a_line_and_its_band_lie_where_the_axes_say_and_within_the_frame():
    time, mean, sd = np.array([[0, 500, 750, 1000], [-1, 0, np.nan, 1], np.array([1, 1, 1, 99]) / 1.959964])
    svg = trajectory_plot(time, mean, sd, axis="order", limits=(-2, 2))
    labels = re.findall(r'<text x="(.*?)" y="(.*?)" text-anchor="(.*?)">(.*?)</text>', svg)
    across = {text: float(x) for x, _, anchor, text in labels if anchor == "middle"}
    rules = [float(y) for y in re.findall(r" ([\d.]+)H", svg)[1:]]  # the first is the axis
    up = dict(
        zip((text.replace("\N{MINUS SIGN}", "-") for *_, a, text in labels if a == "end"), rules, strict=True)
    )
    band, line = map(points_of, re.findall(r'<path d="(.*?)"', svg)[:2])
    assert line.tolist() == [[across[x], up[y]] for x, y in (("0", "-1"), ("500", "0"), ("1k", "1"))]
    assert band[:, 1].tolist() == [up[y] for y in ("-2", "-1", "-2", "2", "1", "0")]


def test_an_alert_is_placed_on_each_axis():
    dated = alert("a", time="1970-01-02T00:00:00Z", since="1970-01-01T01:00:00Z", step=0.0)
    assert place(dated, "time") == Mark("regression", 86_400, 3600)
    assert place(dated, "step") == Mark("regression", 0, None)
    assert place(dated, "order") == Mark("regression", 8, 4)
    assert place(alert("a"), "time") is place(alert("a"), "step") is None


def test_thinning_a_long_trajectory_keeps_its_ends_and_a_brief_dip():
    values = np.linspace(0, 1, 100_000)
    values[54_321] = -3
    kept = _outline(values)
    assert len(kept) <= MAX_POINTS
    assert {0, 54_321, 99_999} <= set(kept)


def joint(role, measure, names, **fields):
    columns = {"role": role, "measure": measure, "score": 0.5, "weight": 10} | fields
    return trajectories(names).with_columns(**{name: pl.lit(value) for name, value in columns.items()})


def test_judges_and_tutors_are_counted_drawn_and_listed_apart_from_subjects(report):
    terms = [("judge", "severity"), ("judge", "position_bias"), ("tutor", "help")]
    frame = pl.concat([joint("subject", "ability", "ab"), *(joint(*term, ["a", "<i>"]) for term in terms)])
    page = report(frame, [alert("a", role="judge", kind="drift", change=0.7)], subjects=2)
    assert "2 subjects, 2 judges and 2 tutors from 1,200 responses. It found 1 judge drift." in page.text
    assert "judge a, which became harsher by 0.70 logits." in page.text
    assert page.drawn == ["b", "a"]
    assert "&lt;i&gt;" in page.html
    titles = ["Raw score", "Corrected ability", "Judges' severity", "Judges' position bias", "Tutors' help"]
    assert [label for name, label in page.attributes if name == "aria-label"][:5] == [
        f"{title} over time" for title in titles
    ]
    marked = [ALERT_COLOURS["drift"] in svg for svg in re.findall("<svg.*?</svg>", page.html, re.S)]
    assert marked[:3] + marked[4:] == [False, False, True, False, False, False]


def test_the_lead_blames_nobody_where_the_data_cannot_tell(report):
    frame = pl.concat([joint("subject", "ability", "ab"), joint("judge", "severity", "j")])
    page = report(frame, [alert("j", role="judge", kind="drift", basis="ambiguous")])
    assert "1 unattributed change" in page.text
    assert "judge j: the data cannot tell whether it changed or what it grades did." in page.text


def test_a_replay_ranks_within_groups_that_met_and_counts_each_game_once(tmp_path):
    games = [("ace", "dud"), ("far", "away"), ("ace", "mid"), ("mid", "dud")] * 40
    rows = [f"{one},{other},1,arena" for one, other in games] + ["ada,,1,class"]
    (tmp_path / "log.csv").write_text("\n".join(["subject,opponent,score,scale", *rows]))
    replay_into(tmp_path / "out", [tmp_path / "log.csv"], Settings(), {})
    text = Page((tmp_path / "out" / "report.html").read_text(encoding="utf-8")).text
    assert "measured 6 subjects from 161 responses" in text
    assert re.search("arena 5 ?160", text)
    assert "2 groups never met, and cannot be compared" in text
    assert re.search(r"Group 111 ace .* 33 dud .*Group 211 far .* 22 away", text)  # group, rank, 95% ranks
