import os
import secrets

import psycopg
import pytest
import sqlalchemy as sa

from tests.service.rig import Rig, eventually, missing


@pytest.fixture(scope="package")
def service(tmp_path_factory):
    """`serve` as it comes, shared by many tests."""
    with Rig(tmp_path_factory.mktemp("service")) as rig:
        rig.serve()
        eventually(lambda: rig.http.get("/healthz").json()["workers"])
        yield rig


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path) as made:
        yield made


@pytest.fixture
def postgres():
    """The URL of an empty database."""
    url = os.environ.get("ONNXTRT_DEBUG_TEST_POSTGRES") or missing(
        "needs a Postgres URL in ONNXTRT_DEBUG_TEST_POSTGRES"
    )
    name = f"test_{secrets.token_hex(6)}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        yield sa.make_url(url).set(database=name).render_as_string(hide_password=False)
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def cluster(postgres, tmp_path):
    with Rig(tmp_path, f"--database={postgres}") as made:
        yield made
