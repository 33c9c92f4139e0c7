"""A station on each database, and requests that several test modules make."""

import pytest

from support.servers import PostgresServer
from support.station import (
    clear_results,
    get_json,
    post_json,
    start_station,
)

FIRST_PIT = {"label": "pit", "box": [100, 100, 120, 120], "defect": 1}
NEW_PIT = {"label": "pit", "box": [0, 0, 10, 10]}


@pytest.fixture(scope="module")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture(scope="module")
def postgres_station(postgres, tmp_path_factory):
    with start_station(postgres.url, models=tmp_path_factory.mktemp("models")) as client:
        yield client


@pytest.fixture(params=["sqlite_station", "postgres_station"])
def client(request):
    """As `api`, on each database."""
    station = request.getfixturevalue(request.param)
    clear_results(station.store)
    return station


def review_defect(client, defect_id, objects):
    return post_json(client, f"/defects/{defect_id}/review", objects=objects)


def list_queued_ids(client):
    return [item["id"] for group in get_json(client, "/queue")["groups"] for item in group["items"]]
