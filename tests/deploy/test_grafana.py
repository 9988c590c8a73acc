"""The dashboards as files. test_panels.py runs their queries."""

import itertools
import json
import re

import pytest
import yaml

import grafana
from tests.deploy.grafana_schema import faults_in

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
