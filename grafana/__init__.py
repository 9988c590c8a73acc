"""Grafana dashboards as code. `python -m grafana` writes them to dashboards/."""

import json
from pathlib import Path
from string import Template

from . import ability_drift
from .parts import Document

FOLDER = Path(__file__).with_name("dashboards")


def dashboards() -> dict[Path, Document]:
    return {FOLDER / "ability-drift.json": ability_drift.dashboard()}


def queries(scale: str = "default") -> dict[str, str]:
    """The PromQL of every panel and annotation, by title and legend, with Grafana's variables filled in."""
    values = {"scale": json.dumps(scale, ensure_ascii=False)[1:-1], "__rate_interval": "1m", "__range": "1h"}
    found = {}
    for dashboard in dashboards().values():
        for annotation in dashboard["annotations"]["list"]:
            found[f"Annotation: {annotation['name']}"] = annotation["expr"]
        for panel in dashboard["panels"]:
            for target in panel.get("targets", ()):
                found[f"{panel['title']}: {target['legendFormat']}"] = target["expr"]
    return {name: Template(query).substitute(values) for name, query in found.items()}
