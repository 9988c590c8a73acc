import itertools
import json

import pytest
import urllib3

import grafana
from deploy.services import prometheus

DASHBOARDS = grafana.dashboards()


def test_the_committed_dashboards_are_current():
    committed = {file: json.loads(file.read_text()) for file in grafana.FOLDER.iterdir()}
    assert committed == DASHBOARDS, "run `make dashboards`"


@pytest.mark.parametrize("file", DASHBOARDS, ids=lambda file: file.stem)
def test_panels_fit_the_grid_without_overlapping(file):
    places = [panel["gridPos"] for panel in DASHBOARDS[file]["panels"]]
    cells = [
        cell
        for at in places
        for cell in itertools.product(range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"]))
    ]
    assert len(cells) == len(set(cells))
    assert max(x for x, _ in cells) == 23


def test_prometheus_accepts_every_query_whatever_the_scale_is_called(tmp_path):
    queries = grafana.queries('a "scale" \\ $é')
    assert len(queries) == json.dumps([*DASHBOARDS.values()]).count('"expr"')
    with prometheus(tmp_path, []) as url:
        for name, query in queries.items():
            reply = urllib3.request("GET", f"{url}/api/v1/query", fields={"query": query}).json()
            assert reply["status"] == "success", (name, reply)
