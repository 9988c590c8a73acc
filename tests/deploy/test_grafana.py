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


def test_queries_hold_through_what_a_short_run_cannot_show(tmp_path):
    """An hour of drift with a change of owner, and alerts across a restart and failed scrapes."""
    queries = queries_of(DASHBOARDS["ability-drift"])
    drift, raised = (promql(queries[name][0]["expr"], {"scale": "s"}) for name in ("Drift", "Alerts raised"))
    series = {
        'ogive_ability_mean{scale="s", instance="a"}': "0x900 stale",
        'ogive_ability_mean{scale="s", instance="b"}': "_x901 1x900",
        'ogive_alerts_total{scale="s", kind="drift"}': "_ 2 2 5 stale _ 6 1 1 stale",
    }
    expected = {f"round({drift}, 0.1)": 0.5, f"sum(sum_over_time(({raised})[2h:2s]))": 2 + 3 + 1 + 1}
    case = {
        "interval": "2s",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [
            {"expr": query, "eval_time": "1h", "exp_samples": [{"labels": "{}", "value": value}]}
            for query, value in expected.items()
        ],
    }
    (file := tmp_path / "queries.yaml").write_text(json.dumps({"tests": [case]}))
    assert "SUCCESS" in run(program("promtool"), "test", "rules", file)
