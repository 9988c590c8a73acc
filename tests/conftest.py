"""One real Kafka broker and one real Redis for the whole run, installed if need be, and seeded properties."""

import pytest
from hypothesis import HealthCheck, settings

from deploy.services import kafka, redis, redis_cluster

pytest.register_assert_rewrite("tests.service.harness")
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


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
