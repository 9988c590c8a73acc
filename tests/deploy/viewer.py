"""Fetches a dashboard's data the way Grafana does, from a real Prometheus and a real worker."""

import json
import re
import time
from urllib.parse import quote

import urllib3
from jsonata import Jsonata

WINDOW = 3600  # of every rate. It holds a test's whole load, so a rate times this is a count
STEP = 2


def queries_of(dashboard):
    """Every query by a name of its own: a panel's title, or the name of a variable or an annotation."""
    panels = [(panel["title"], panel["targets"]) for panel in dashboard["panels"] if panel["type"] != "row"]
    marks = [
        (f"Marks: {mark['name']}", [mark.get("target", mark)]) for mark in dashboard["annotations"]["list"]
    ]
    choices = [
        (f"Choice: {each['name']}", [each])
        for each in dashboard["templating"]["list"]
        if each["type"] == "query"
    ]
    named = dict(panels + marks + choices)
    assert len(named) == len(panels + marks + choices)
    return named


class Viewer:
    def __init__(self, prometheus, worker):
        self._prometheus, self._worker, self._opened = prometheus, worker, int(time.time())

    def show(self, targets, **variables):
        """A selector's choices, a table's rows, or else the value of each legend."""
        first = targets[0]
        if "query" in first:
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", first["query"]).groups()
            return self._ask(f"label/{label}/values", {"match[]": promql(series, variables)})
        if "url" in first:
            return self._rows(first, variables)
        return {name: value for each in targets for name, value in self._values(each, variables).items()}

    def _values(self, target, variables):
        query, legend = (
            promql(target["expr"], variables),
            target.get("legendFormat") or target["titleFormat"],
        )
        if "$__interval" in target["expr"]:  # bars and marks, which are added up over time
            span = {"start": self._opened, "end": time.time(), "step": STEP}
            found = self._ask("query_range", {"query": query, **span})["result"]
        else:
            found = [
                each | {"values": [each["value"]]} for each in self._ask("query", {"query": query})["result"]
            ]
        values = {}
        for each in found:
            name = re.sub(r"\{\{(\w+)\}\}", lambda label, each=each: each["metric"][label[1]], legend)
            assert name not in values, f"two lines are both called {name}"
            values[name] = sum(float(value) for _, value in each["values"])
        return values

    def _ask(self, path, fields):
        reply = urllib3.request("GET", f"{self._prometheus}/api/v1/{path}", fields=fields, timeout=60).json()
        assert reply["status"] == "success", (fields, reply)
        return reply["data"]

    def _rows(self, target, variables):
        reply = self._worker.request("GET", _encoded(target["url"], variables))
        assert reply.status == 200, reply.data
        selector = Jsonata(_encoded(target["root_selector"], variables))
        rows = selector.evaluate(reply.json())
        return [{each["text"]: row.get(each["selector"]) for each in target["columns"]} for row in rows]


def promql(query, variables):
    values = {name: json.dumps(value, ensure_ascii=False)[1:-1] for name, value in variables.items()}
    values |= {"__rate_interval": f"{WINDOW}s", "__interval": f"{STEP}s"}
    return re.sub(r"\$(\w+)", lambda name: values[name[1]], query)


def _encoded(text, variables):
    return re.sub(r"\$\{(\w+):percentencode\}", lambda name: quote(variables[name[1]], safe=""), text)
