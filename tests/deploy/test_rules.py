"""The alerting rules, and the settings of Prometheus and Alertmanager, in their own tools."""

import re
import subprocess
from pathlib import Path

import pytest
import yaml

from deploy.programs import program
from deploy.stack import RULES

CASES = Path(__file__).with_name("rules_test.yaml")
ALERTS = [rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_each_rule_fires_when_it_should_and_only_then():
    assert "SUCCESS" in run(program("promtool"), "test", "rules", CASES)
    assert set(re.findall(r'alertname[=:][" ](\w+)', CASES.read_text())) == {rule["alert"] for rule in ALERTS}


def test_each_rule_has_a_runbook():
    for rule in ALERTS:
        page, _, anchor = rule["annotations"]["runbook"].partition("#")
        assert anchor == rule["alert"].lower()
        assert f"\n### {rule['alert']}\n" in (RULES.parents[1] / page).read_text()


def test_prometheus_accepts_its_settings_and_finds_the_rules(tmp_path):
    (tmp_path / "monitoring_token").write_text("any")
    (tmp_path / RULES.name).symlink_to(RULES)
    file = tmp_path / "prometheus.yml"
    file.write_text(RULES.with_name("prometheus.yaml").read_text().replace("/run/secrets", str(tmp_path)))
    assert f"{len(ALERTS)} rules found" in run(program("promtool"), "check", "config", file)


@pytest.mark.parametrize(("severity", "receiver"), [("critical", "pager"), ("warning", "tickets")])
def test_only_critical_alerts_reach_the_pager(severity, receiver):
    amtool = Path(program("prometheus-alertmanager")).with_name("amtool")
    file = f"--config.file={RULES.with_name('alertmanager.yaml')}"
    assert run(amtool, "config", "routes", "test", file, f"severity={severity}").strip() == receiver
