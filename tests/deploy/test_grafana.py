"""The dashboards as files. test_panels.py runs their queries on a real service."""

import itertools
import json
import re

import pytest
import yaml

import grafana
from deploy.programs import program
from tests.deploy.grafana_schema import faults_in
from tests.deploy.test_rules import run
from tests.deploy.viewer import promql, queries_of

DASHBOARDS = {file.stem: document for file, document in grafana.dashboards().items()}
each_dashboard = pytest.mark.parametrize("dashboard", DASHBOARDS.values(), ids=DASHBOARDS)


def test_the_committed_dashboards_are_current():
    committed = {file.stem: json.loads(file.read_text()) for file in grafana.FOLDER.iterdir()}
    assert committed == DASHBOARDS, "run `make dashboards`"


@each_dashboard
def test_grafanas_schema_accepts_it(dashboard):
    assert faults_in(dashboard) == []


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ('"h": 8', '"h": "8"'),
        ('"legendFormat"', '"legend"'),
        ('"drawStyle": "bars"', '"drawStyle": "bar"'),
        ('"colorMode": "none"', '"colourMode": "none"'),
        ('"type": "query"', '"type": "choice"'),
    ],
)
def test_the_schema_check_finds_a_mistake(right, wrong):
    assert faults_in(json.loads(json.dumps(DASHBOARDS["ability-drift"]).replace(right, wrong)))


@each_dashboard
def test_panels_fill_the_grid_without_overlapping(dashboard):
    places = [panel["gridPos"] for panel in dashboard["panels"]]
    cells = [
        cell
        for at in places
        for cell in itertools.product(range(at["y"], at["y"] + at["h"]), range(at["x"], at["x"] + at["w"]))
    ]
    assert sorted(cells) == list(itertools.product(range(len(cells) // 24), range(24)))


@each_dashboard
def test_every_variable_is_declared_and_every_data_source_provisioned(dashboard):
    variables = dashboard["templating"]["list"]
    used = set(re.findall(r"\$\{(\w+)", json.dumps(dashboard)))
    used |= set(re.findall(r'=\\"\$(\w+)', json.dumps(dashboard)))
    assert used == {each["name"] for each in variables}
    provisioned = yaml.safe_load((grafana.FOLDER.parent / "provisioning/datasources/ogive.yaml").read_text())
    types = {each["type"] for each in provisioned["datasources"]}
    assert {each["query"] for each in variables if each["type"] == "datasource"} <= types


def assert_shown(folder, series, expected):
    """Each query's one value after an hour of made-up series, which have a sample every two seconds."""
    case = {
        "interval": "2s",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [
            {"expr": query, "eval_time": "1h", "exp_samples": [{"labels": "{}", "value": value}]}
            for query, value in expected.items()
        ],
    }
    (file := folder / "queries.yaml").write_text(json.dumps({"tests": [case]}))
    assert "SUCCESS" in run(program("promtool"), "test", "rules", file)


def query(title):
    target, *_ = next(each[title] for each in map(queries_of, DASHBOARDS.values()) if title in each)
    return promql(target["expr"], {"scale": "s"})


def test_drift_is_measured_across_a_change_of_owner(tmp_path):
    series = {
        'ogive_ability_mean{scale="s", instance="a"}': "0x900 stale",
        'ogive_ability_mean{scale="s", instance="b"}': "_x901 1x900",
    }
    assert_shown(tmp_path, series, {f"round({query('Drift')}, 0.1)": 0.5})


def test_each_alert_is_drawn_once_across_failed_scrapes_and_a_restart(tmp_path):
    series = {'ogive_alerts_total{scale="s", kind="drift"}': "_ 2 2 5 stale _ 6 1 1 stale"}
    assert_shown(tmp_path, series, {f"sum(sum_over_time(({query('Alerts raised')})[2h:2s]))": 2 + 3 + 1 + 1})


def test_each_count_takes_its_own_alerts_and_forecasts(tmp_path):
    counts = {
        'alerts_firing{role="item", kind="drift", basis="stream"': 1,
        'alerts_firing{role="tutor", kind="drift", basis="joint"': 2,
        'alerts_firing{role="subject", kind="drift", basis="contamination"': 4,
        'alerts_firing{role="subject", kind="regression", severity="critical"': 8,
        'forecasts_scored_total{instance="a"': 20,
        'forecasts_covered_total{instance="a"': 15,
    }
    series = {
        f'ogive_{name}, scale="{scale}"}}': f"{count}x1800"
        for name, count in counts.items()
        for scale in "st"
    }
    shown = {
        "Items' alerts": 1,
        "Tutors' alerts": 2,
        "Contamination": 4,
        "Critical": 8,
        "Forecast coverage": 0.75,
    }
    assert_shown(tmp_path, series, {query(title): value for title, value in shown.items()})
