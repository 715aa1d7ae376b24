"""Each documented URL scheme, against a server on loopback."""

from pathlib import Path

import fsspec
import pyarrow as pa
import pytest

from bayes_tasks import InputError, read_table
from bayes_tasks.io.file_discovery import find_files
from bayes_tasks.io.filesystem import location_exists
from bayes_tasks.io.ftp import _parse_list_line
from bayes_tasks.io.source_file import compute_file_digest, has_changed
from bayes_tasks.io.writers import write_table
from tests.io.remote_servers import (
    DENIED_NAME,
    PASSWORD,
    run_ftp_server,
    run_http_server,
    run_sftp_server,
)
from tests.servers import SECRET_KEY

SFTP = pytest.param("sftp", marks=pytest.mark.slow)
SERVERS_WITH_DIRECTORIES = ["ftp", "ftp_without_mlsd", SFTP]


@pytest.fixture
def root(tmp_path, monkeypatch):
    """The directory that the servers serve."""
    # fsspec fills this from FSSPEC_FTP_PASSWORD and the like when it is imported.
    monkeypatch.setitem(fsspec.config.conf, "ftp", {"password": PASSWORD})
    monkeypatch.setitem(fsspec.config.conf, "http", {"retry_wait": 0})
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def file(root):
    return root.as_uri()


@pytest.fixture
def ftp(root):
    with run_ftp_server(root) as url:
        yield url


@pytest.fixture
def ftp_without_mlsd(root):
    with run_ftp_server(root, unsupported_commands=["MLSD", "MLST"]) as url:
        yield url


@pytest.fixture
def sftp_faults():
    return set()


@pytest.fixture
def sftp(root, sftp_faults, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    with run_sftp_server(root, tmp_path, sftp_faults) as url:
        yield url


@pytest.fixture
def http_error_statuses():
    return []


@pytest.fixture
def http(root, http_error_statuses):
    with run_http_server(root, http_error_statuses) as url:
        yield url


@pytest.fixture
def scoped_bucket(bucket, monkeypatch):
    """A bucket with three objects, read with the server's access key `scoped`."""
    for key in ("data/a.parquet", "locked/a.csv", "private/a.csv"):
        write_table(pa.table({"n": [1]}), f"{bucket}/{key}")
    monkeypatch.setitem(fsspec.config.conf, "s3", {"key": "scoped", "secret": SECRET_KEY})
    return bucket


def write_numbers(root, **number_by_directory):
    """Write `a.csv`, with one number in the column `n`, to each directory in `root/in`."""
    for name, number in number_by_directory.items():
        (root / "in" / name).mkdir(parents=True, exist_ok=True)
        (root / "in" / name / "a.csv").write_text(f"n\n{number}\n")


def read_numbers(url):
    return read_table(url)["n"].to_pylist()


@pytest.mark.parametrize(
    "server", ["file", *SERVERS_WITH_DIRECTORIES, pytest.param("bucket", marks=pytest.mark.slow)]
)
def test_tables_are_written_listed_and_read(server, request):
    check_round_trip(request.getfixturevalue(server))


def check_round_trip(url):
    for name, number in (("y=1/a b.csv", 9), ("y=1/a b.csv", 1), ("y=2/b.parquet", 2)):
        write_table(pa.table({"n": [number]}), f"{url}/in/{name}")
    for source in ("in", "in/", "in/*/*"):
        assert read_table(f"{url}/{source}").to_pydict() == {"n": [1, 2], "y": [1, 2]}
    assert read_table(f"{url}/in/y=2/b.parquet").to_pydict() == {"n": [2]}
    files = find_files(f"{url}/in/")
    assert [file.name for file in files] == ["y=1/a b.csv", "y=2/b.parquet"]
    assert all(not has_changed(file) and file.modified for file in files)
    assert all(location_exists(file.path) for file in files)
    assert not location_exists(f"{url}/in/absent/a.csv")
    assert len(set(map(compute_file_digest, files))) == 2
    with pytest.raises(InputError, match="does not exist"):
        find_files(f"{url}/elsewhere")


@pytest.mark.parametrize("server", [*SERVERS_WITH_DIRECTORIES, "http"])
def test_denied_directory_is_an_error_unless_the_glob_excludes_it(server, root, request):
    url = request.getfixturevalue(server)
    write_numbers(root, allowed=1, **{DENIED_NAME: 2})
    sources = ["in/*/a.csv", "in/**/*.csv", f"in/{DENIED_NAME}/*.csv", f"in/{DENIED_NAME}/"]
    for source in sources if server == "http" else [*sources, "in"]:
        with pytest.raises(InputError, match=f"is denied .*{DENIED_NAME}"):
            find_files(f"{url}/{source}", allow_empty=True)
    files = find_files(f"{url}/in/al*/*.csv")
    assert [(file.name, file.size, has_changed(file)) for file in files] == [
        ("allowed/a.csv", 4, False)
    ]


@pytest.mark.parametrize("server", SERVERS_WITH_DIRECTORIES)
def test_directory_below_a_denied_one_is_read(server, root, request):
    write_numbers(root, **{f"{DENIED_NAME}/mine": 3})
    assert read_numbers(f"{request.getfixturevalue(server)}/in/{DENIED_NAME}/mine") == [3]


@pytest.mark.parametrize("server", SERVERS_WITH_DIRECTORIES)
def test_links_to_files_and_directories_are_followed(server, root, request):
    url = request.getfixturevalue(server)
    write_numbers(root, first=1, second=2, links=3)
    (root / "in/links/b.csv").symlink_to("../first/a.csv")
    (root / "in/links/c").symlink_to("../second")
    assert read_numbers(f"{url}/in/links") == [3, 1, 2]
    assert not any(map(has_changed, find_files(f"{url}/in/links")))


@pytest.mark.parametrize("server", ["ftp_without_mlsd", SFTP])
def test_broken_link_is_an_error(server, root, request):
    write_numbers(root, links=1)
    (root / "in/links/b.csv").symlink_to("absent.csv")
    with pytest.raises(InputError, match=r"b\.csv is not a regular file, or is a broken link"):
        find_files(f"{request.getfixturevalue(server)}/in")


@pytest.mark.slow
def test_link_cycle_is_read_once_or_rejected(root, ftp, sftp):
    write_numbers(root, links=1)
    (root / "in/links/again").symlink_to(".")
    assert read_numbers(f"{sftp}/in") == [1]
    with pytest.raises(InputError, match="links may form a cycle"):
        find_files(f"{ftp}/in")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-rw-r--r--    1 1001  1001   12 Jan 05 09:30 a 2.csv", ("a 2.csv", "file")),
        ("-rw-r--r--+ 1 owner 12 Mar  5  2019 7 May 1 2020 x", ("7 May 1 2020 x", "file")),
        ("drwxr-sr-x 2 ftp domain users 12 2026-01-05 09:30 y=1", ("y=1", "dir")),
        ("lrwxrwxrwx 1 0 0 12 Jan 05 09:30 latest -> 2026/01", ("latest", "link")),
        ("01-05-26  09:30AM       <DIR>          my files", ("my files", "dir")),
        ("01-05-2026  21:30                   12 a.csv", ("a.csv", "file")),
    ],
)
def test_unix_and_windows_list_lines_are_parsed(line, expected):
    name, facts = _parse_list_line(line, "/in")
    assert (name, facts["type"]) == expected
    assert facts["type"] == "dir" or facts["size"] == "12"


def test_unknown_list_line_is_rejected():
    with pytest.raises(InputError, match=r"listing of /in has the line 'A\.CSV;1"):
        _parse_list_line("A.CSV;1  2/3  5-JAN-2026 09:30", "/in")


@pytest.mark.slow
def test_sftp_output_is_replaced_without_the_rename_extension(root, sftp, sftp_faults):
    sftp_faults.add("no posix_rename")
    for number in (1, 2):
        write_table(pa.table({"n": [number]}), f"{sftp}/out.csv")
    assert (list(root.iterdir()), read_numbers(root)) == ([root / "out.csv"], [2])
    sftp_faults.add("no rename")
    with pytest.raises(InputError, match="denied"):
        write_table(pa.table({"n": [3]}), f"{sftp}/out.csv")
    assert (list(root.iterdir()), read_numbers(root)) == ([root / "out.csv"], [2])


@pytest.mark.slow
def test_silent_sftp_server_times_out_and_is_reconnected(root, sftp, sftp_faults, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "sftp", {"timeout": "2"})
    write_numbers(root, first=1)
    sftp_faults.add("no reply to read")
    with pytest.raises(ConnectionError, match=r"a\.csv cannot be reached .no reply in 2 seconds"):
        read_table(f"{sftp}/in")
    sftp_faults.clear()
    assert read_numbers(f"{sftp}/in") == [1]


def test_http_503_is_retried(root, http, http_error_statuses):
    write_numbers(root, first=1)
    http_error_statuses += [503] * 3
    assert read_numbers(f"{http}/in/first/a.csv") == [1]


@pytest.mark.parametrize(
    ("status", "expected_type", "message"),
    [
        (503, ConnectionError, "cannot be reached .503"),
        (429, ConnectionError, "cannot be reached .429"),
        (401, InputError, "is denied .401"),
        (400, InputError, "cannot be read .400"),
        (404, InputError, "does not exist"),
    ],
)
def test_http_error_is_not_an_empty_inbox(
    http, http_error_statuses, status, expected_type, message
):
    http_error_statuses += [status] * 100
    with pytest.raises(expected_type, match=message):
        find_files(f"{http}/a.csv", allow_empty=True)


def test_http_change_of_equal_size_is_detected(root, http):
    write_numbers(root, first=1)
    [file] = find_files(f"{http}/in/first/a.csv")
    assert not has_changed(file)
    write_numbers(root, first=2)
    assert has_changed(file)


@pytest.mark.slow
def test_s3_change_is_detected_by_etag_and_not_by_time(bucket):
    write_table(pa.table({"n": [1]}), f"{bucket}/in/a.csv")
    [file] = find_files(f"{bucket}/in")
    assert not has_changed(file.model_copy(update={"modified": 0}))
    write_table(pa.table({"n": [2]}), file.path)
    [rewritten] = find_files(f"{bucket}/in")
    assert has_changed(file.model_copy(update={"modified": rewritten.modified}))


@pytest.mark.slow
def test_prefix_scoped_credentials_distinguish_empty_from_denied(scoped_bucket):
    for source in ("inbox", "inbox/", "inbox/*.csv", "inbox/a.csv"):
        assert find_files(f"{scoped_bucket}/{source}", allow_empty=True) == []
    assert not location_exists(f"{scoped_bucket}/data/a.parquet.done")
    for source in ("data", "data/*.parquet", "data/a.parquet"):
        assert read_numbers(f"{scoped_bucket}/{source}") == [1]
    for source in ("locked/a.csv", "private", "private/*.csv", "private/a.csv"):
        with pytest.raises(InputError, match="denied"):
            find_files(f"{scoped_bucket}/{source}", allow_empty=True)
    with pytest.raises(InputError, match="denied"):
        read_table(f"{scoped_bucket}/locked")


@pytest.mark.slow
def test_absent_bucket_is_not_an_empty_inbox(bucket):
    with pytest.raises(InputError, match="does not exist"):
        find_files(f"{bucket}-absent/inbox", allow_empty=True)


def test_wrong_ftp_password_is_an_input_error(ftp, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "ftp", {})
    with pytest.raises(InputError, match="denied"):
        find_files(ftp)


@pytest.mark.slow
def test_unknown_sftp_host_is_rejected(sftp):
    (Path.home() / ".ssh/known_hosts").unlink()
    with pytest.raises(InputError, match="known_hosts"):
        find_files(sftp)


def test_transient_botocore_errors_become_os_errors(tmp_path, monkeypatch):
    errors = pytest.importorskip("botocore.exceptions")
    fsspec.filesystem("memory").pipe(f"{tmp_path}/a.csv", b"a\n1\n")
    for error, expected_type in {
        errors.EndpointConnectionError(endpoint_url="x"): OSError,
        errors.ReadTimeoutError(endpoint_url="x"): OSError,
        errors.ConnectionClosedError(endpoint_url="x"): OSError,
        errors.NoCredentialsError(): InputError,
    }.items():

        def raise_error(*arguments, error=error):
            raise error

        monkeypatch.setattr("fsspec.implementations.memory.MemoryFile.read", raise_error)
        with pytest.raises(expected_type):
            read_table(f"memory://{tmp_path}/a.csv")
