"""A real PostgreSQL and a real S3 server on loopback, each started once, when first needed."""

import json
import os
import shutil
import signal
import subprocess
import uuid
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import fsspec
import httpx
import pytest

from tests.flows.processes import find_free_port, run_process, wait_until

PASSWORD = "pa55 w/rd@&"
SECRET_KEY = "s3cr3t-k3y"

# The actions of each access key. `scoped` may list three prefixes, and read the first two.
_S3_ACTIONS = {
    "tester": ["Admin"],
    "scoped": [
        *(f"List:*/{prefix}/*" for prefix in ("inbox", "data", "locked")),
        *(f"Read:*/{prefix}/*" for prefix in ("inbox", "data")),
    ],
}
_S3_IDENTITIES = [
    {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET_KEY}], "actions": actions}
    for key, actions in _S3_ACTIONS.items()
]


def find_postgresql_bin_directory():
    """Return the directory of PostgreSQL's programs, which Debian keeps off PATH, or None."""
    debian_paths = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = shutil.which("initdb") or (debian_paths and debian_paths[-1])
    return Path(initdb).resolve().parent if initdb else None


@contextmanager
def run_postgresql(*settings):
    """Run a server with `settings`, and yield its URL. The user's password is `PASSWORD`."""
    bin_directory = find_postgresql_bin_directory()
    port = find_free_port()
    # PostgreSQL refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    with TemporaryDirectory(prefix="postgresql-") as name:
        directory = Path(name)
        (directory / "password").write_text(PASSWORD)
        if user:
            shutil.chown(directory, user)
        init_command = [
            bin_directory / "initdb",
            "data",
            "--no-sync",
            "--username=tester",
            "--locale=C",
        ]
        init_command += ["--encoding=UTF8", "--auth=password", "--pwfile=password"]
        subprocess.run(init_command, check=True, capture_output=True, cwd=directory, user=user)
        start_command = [
            bin_directory / "postgres",
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            str(port),
            "-k",
            "",
        ]
        start_command += [f"--{setting}" for setting in settings]
        probe_command = [
            bin_directory / "pg_isready",
            "--quiet",
            "-h",
            "127.0.0.1",
            "-p",
            str(port),
        ]
        with run_process(start_command, directory / "log", cwd=directory, user=user) as server:
            wait_until(lambda: subprocess.run(probe_command).returncode == 0, 60)
            try:
                yield f"postgresql://tester@127.0.0.1:{port}"
            finally:
                server.send_signal(signal.SIGQUIT)


def execute_sql(url, statement):
    """Return the rows of `statement`, using another driver than the one under test."""
    if url.startswith("sqlite"):
        import sqlite3

        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection, connection:
            return connection.execute(statement).fetchall()
    import psycopg

    with psycopg.connect(url, password=PASSWORD, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


def insert_rows(database, table, frame):
    """Insert the customers in `frame` into `table`, which is created if it does not exist."""
    sql_types = {name: "INTEGER" if name == "calls" else "TEXT" for name in frame}
    columns = ", ".join(f"{name} {sql_type}" for name, sql_type in sql_types.items())
    execute_sql(database, f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
    rows = ", ".join(map(repr, frame.astype(object).itertuples(index=False, name=None)))
    execute_sql(database, f"INSERT INTO {table} VALUES {rows}")


@pytest.fixture(scope="session")
def postgresql_server():
    pytest.importorskip("adbc_driver_postgresql")
    if not find_postgresql_bin_directory():
        pytest.skip("PostgreSQL's `initdb` is not on PATH")
    with run_postgresql("fsync=off") as url:
        yield url


@pytest.fixture
def postgresql(postgresql_server, monkeypatch):
    """The URL of an empty database."""
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    name = f"bank_{uuid.uuid4().hex[:8]}"
    execute_sql(f"{postgresql_server}/postgres", f"CREATE DATABASE {name}")
    return f"{postgresql_server}/{name}"


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/bank.db"
    return request.getfixturevalue("postgresql")


@contextmanager
def run_s3_server(directory):
    """Run SeaweedFS in `directory`, and yield the environment variables of its S3 endpoint."""
    ports = {name: find_free_port() for name in ("master", "volume", "filer", "s3")}
    command = ["weed", "server", "-s3", f"-dir={directory}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += [f"-{name}.port={port}" for name, port in ports.items()]
    command += [f"-{name}.port.grpc={find_free_port()}" for name in ports]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-s3.port.iceberg=0"]
    command += ["-volume.max=200", "-volume.preStopSeconds=0", "-s3.config=identities.json"]
    (directory / "identities.json").write_text(json.dumps({"identities": _S3_IDENTITIES}))
    environment = {
        "AWS_ACCESS_KEY_ID": "tester",
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3']}",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with run_process(
        command, directory / "weed.log", env=os.environ | environment, cwd=directory
    ) as server:
        wait_until(lambda: httpx.get(environment["AWS_ENDPOINT_URL"]))
        try:
            yield environment
        finally:
            server.kill()


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    pytest.importorskip("s3fs")
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's `weed` is not on PATH")
    with run_s3_server(tmp_path_factory.mktemp("s3")) as environment:
        yield environment


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """The URL of an empty bucket."""
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    bucket_name = f"bucket-{uuid.uuid4().hex[:8]}"
    fsspec.filesystem("s3").mkdir(bucket_name)
    return f"s3://{bucket_name}"
