"""Grafana dashboards as code. `python -m grafana` writes them to dashboards/."""

from pathlib import Path

from . import ability_drift, judges_and_tutors, model_regressions, service_health
from .board import Document

FOLDER = Path(__file__).with_name("dashboards")


def dashboards() -> dict[Path, Document]:
    modules = ability_drift, model_regressions, judges_and_tutors, service_health
    documents = [module.dashboard() for module in modules]
    return {FOLDER / f"{each['uid'].removeprefix('ogive-')}.json": each for each in documents}
