"""Real servers for each test process, installed if need be, seeded properties, and the order of files."""

import os
import sys
import time

import pytest
from hypothesis import HealthCheck, settings

from deploy.processes import ending_of
from deploy.services import kafka, redis, redis_cluster
from tests.source import ROOT

pytest.register_assert_rewrite("tests.streams.harness")
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")
# A test's broker does too little to repay Java's optimising compiler.
os.environ["JAVA_TOOL_OPTIONS"] = f"{os.environ.get('JAVA_TOOL_OPTIONS', '')} -XX:TieredStopAtLevel=1"
# PyTorch would import its compiler for GPUs, which no test uses, and which lists all its objects at exit.
sys.modules["triton"] = None


def _waits_for_servers(file):
    folder = file.relative_to(ROOT / "tests").parts[0]
    return folder in ("deploy", "streams", file.name)


def pytest_collection_modifyitems(items):
    """Spreads the files that wait for servers among those that compute, and leaves no long one for last."""
    files = list(dict.fromkeys(item.path for item in items))
    waiting = [file for file in files if _waits_for_servers(file)]
    computing = [file for file in files if file not in waiting]
    places = {file: 0.8 * number / len(waiting) for number, file in enumerate(waiting)}
    places |= {file: number / len(computing) for number, file in enumerate(computing)}
    items.sort(key=lambda item: (places[item.path], item.path))


@pytest.fixture(scope="module", autouse=True)
def worker_logs(tmp_path_factory):
    """Finds the logs of the workers that this file's tests have started, the latest first."""
    began = time.time()

    def find():
        logs = tmp_path_factory.getbasetemp().glob("*[0-9]/worker-*.log")
        written = {log: log.stat().st_mtime for log in logs}
        return sorted((log for log in written if written[log] >= began), key=written.get, reverse=True)

    return find


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (find := getattr(item, "funcargs", {}).get("worker_logs")):
        report.sections += [(f"End of {log.parent.name}/{log.name}", ending_of(log)) for log in find()[:4]]
    return report


@pytest.fixture(scope="session")
def kafka_hosts(tmp_path_factory):
    with kafka(tmp_path_factory.mktemp("kafka")) as hosts:
        yield hosts


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    with redis(tmp_path_factory.mktemp("redis")) as url:
        yield url


@pytest.fixture(scope="session")
def cluster_urls(tmp_path_factory):
    with redis_cluster(tmp_path_factory.mktemp("cluster")) as urls:
        yield urls
