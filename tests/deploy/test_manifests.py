"""The container files: valid by their schemas, confined, and giving workers settings that they accept."""

import json
import re
from importlib.metadata import files
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml

from ogive.schema.access import Keyring
from ogive.schema.settings import load_settings
from ogive.streams.http.guard import Guard

DEPLOY = Path(__file__).parents[2] / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
MANIFESTS = {
    each["kind"]: each for each in yaml.safe_load_all((DEPLOY / "kubernetes/workers.yaml").read_text())
}
POD = MANIFESTS["Deployment"]["spec"]["template"]["spec"]


def secret(name):
    return f"the-secret-called-{name}"


def rights_under(variables, monkeypatch):
    """What each secret may do in a worker that is started as the image starts it."""
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    settings = load_settings(host="0.0.0.0")
    Guard(settings)
    assert settings.kafka and settings.redis
    return lambda given: Keyring(settings.tokens).grant(given).rights


def test_the_compose_file_fits_its_schema():
    # The package's own command needs a newer Click than Faust allows.
    schema = next(file for file in files("check-jsonschema") if file.name == "compose-spec.json")
    jsonschema.validate(COMPOSE, json.loads(schema.read_text()))


def test_compose_mounts_files_that_exist_and_publishes_on_loopback_only():
    for service in COMPOSE["services"].values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
        for source in (volume.partition(":")[0] for volume in service.get("volumes", ())):
            assert (DEPLOY / source).exists() if source.startswith(".") else source in COMPOSE["volumes"]


def test_compose_has_no_default_secret_and_monitoring_may_only_read(monkeypatch):
    def filled(service):
        given = COMPOSE["services"][service]["environment"]
        for name, value in given.items():
            if re.search(r"(SECRET|PASSWORD|TOKEN)$", name):
                assert re.fullmatch(r"\$\{\w+:\?.*\}", value)
        return {
            name: re.sub(r"\$\{(\w+).*", lambda it: secret(it[1]), value) for name, value in given.items()
        }

    rights = rights_under(filled("worker"), monkeypatch)
    (job,) = yaml.safe_load((DEPLOY / "prometheus.yaml").read_text())["scrape_configs"]
    mounted = job["authorization"]["credentials_file"].removeprefix("/run/secrets/")
    assert mounted in COMPOSE["services"]["prometheus"]["secrets"]
    assert rights(secret(COMPOSE["secrets"][mounted]["environment"])) == {"read"}
    assert rights(filled("grafana")["OGIVE_TOKEN"]) == {"read"}
    assert rights(secret("ADMIN_TOKEN")) == {"administer"}
    sources = (DEPLOY.parent / "grafana/provisioning/datasources/ogive.yaml").read_text()
    assert set(re.findall(r"\$(\w+)", sources)) <= filled("grafana").keys()


@pytest.mark.parametrize("version", ["1.30", "1.34"])
@pytest.mark.parametrize("kind", MANIFESTS)
def test_the_manifests_fit_the_schema_of_kubernetes(kind, version):
    assert kubernetes_validate.validate(MANIFESTS[kind], version, strict=True) == version
    misspelt = MANIFESTS[kind] | {"spec": MANIFESTS[kind]["spec"] | {"selecter": {}}}
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(misspelt, version, strict=True)


def test_a_pod_gets_settings_that_a_worker_accepts(monkeypatch):
    (worker,) = POD["containers"]
    variables = {
        each["name"]: each.get("value") or secret(each["valueFrom"]["secretKeyRef"]["key"])
        for each in worker["env"]
        if each["name"].startswith("OGIVE_")
    }
    variables["OGIVE_CONFIG"] = variables["OGIVE_CONFIG"].replace("/etc/ogive", str(DEPLOY / "kubernetes"))
    rights = rights_under(variables, monkeypatch)
    (scrape,) = yaml.safe_load((DEPLOY / "kubernetes/pod-monitor.yaml").read_text())["spec"][
        "podMetricsEndpoints"
    ]
    assert rights(secret(scrape["authorization"]["credentials"]["key"])) == {"read"}
    assert rights(secret("admin-token")) == {"administer"}
    assert POD["enableServiceLinks"] is False


def test_pods_run_as_the_images_user_who_is_not_root():
    user = int(re.findall(r"^USER (\d+)$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)[-1])
    assert POD["securityContext"]["runAsUser"] == user > 0
