"""Discovery of the data files of directories, globs and URLs."""

import os
from pathlib import Path

import fsspec
import pytest

from bayes_tasks.core.errors import InputError
from bayes_tasks.io.file_discovery import discover_files, find_files
from bayes_tasks.io.filesystem import make_absolute
from bayes_tasks.io.source_file import compute_file_digest, has_changed


def list_names(source):
    return [file.name for file in find_files(source)]


def test_directories_and_globs_are_listed_in_natural_order(tmp_path):
    (directory := tmp_path / "in [new]").mkdir()
    for name in ("day-10.csv", "day-2.csv", "day-2.csv.done", "Day-3.txt", "README.md"):
        (directory / name).write_text("a\n1\n")
    assert list_names(directory) == ["day-2.csv", "Day-3.txt", "day-10.csv"]
    assert list_names(tmp_path / "**/*.csv") == ["in [new]/day-2.csv", "in [new]/day-10.csv"]
    assert list_names(directory / "README.md") == ["README.md"]


def test_empty_source_requires_allow_empty(tmp_path):
    assert find_files(tmp_path, allow_empty=True) == []
    with pytest.raises(InputError, match="holds no data files"):
        find_files(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        find_files(tmp_path / "gone", allow_empty=True)


def test_digest_detects_an_edit_with_unchanged_size_and_time(tmp_path):
    (path := tmp_path / "a.csv").write_text("a\n1\n")
    (tmp_path / "link.csv").symlink_to(path)
    file, link = find_files(tmp_path)
    original_digest, stat = compute_file_digest(file), path.stat()
    path.write_text("a\n2\n")
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))

    assert not has_changed(file) and not has_changed(link)
    assert compute_file_digest(file) == compute_file_digest(link) != original_digest
    path.write_text("a\n22\n")
    assert has_changed(link)
    path.unlink()
    assert has_changed(file)


def test_url_is_listed_like_a_directory(tmp_path):
    fsspec.filesystem("memory").pipe({f"{tmp_path}/k=a%20b/{n}.csv": b"a" for n in range(1100)})
    files = find_files(f"memory://{tmp_path}")
    assert [file.name for file in files] == [f"k=a%20b/{n}.csv" for n in range(1100)]
    assert (
        list_names(f"memory://{tmp_path}/k*/109?.csv")
        == list_names(f"memory://{tmp_path}/k*")[1090:]
    )
    assert files[0].hive == {"k": "a b"}
    assert not has_changed(files[0])


@pytest.mark.parametrize(
    "url",
    ["memory://me:hunter2@bucket/a", "memory://me:x/hunter2@bucket", "memory://a?token=hunter2"],
)
def test_url_with_credentials_is_rejected_without_echoing_them(url, tmp_path):
    for function in (find_files, lambda location: make_absolute(location, tmp_path)):
        with pytest.raises(InputError, match="environment") as raised:
            function(url)
        assert "hunter2" not in str(raised.value)


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text("a\n1\n")


def test_only_exact_names_are_skipped_and_each_is_reported(tmp_path):
    data = ["#1 shop.csv", "_2024/a.csv", "_b.csv", "licensees.csv", "readme_scores.csv", "~c.csv"]
    skipped = ["LICENSE", "README.txt", "_SUCCESS", "_temporary/0/a.csv", "a.csv.tmp", "~$a.csv"]
    create_files(tmp_path, *data, *skipped, ".git/config", "x.log")
    files, notes = discover_files(tmp_path)
    assert sorted(file.name for file in files) == data
    assert all(repr(name) in " ".join(notes) for name in [*skipped, ".git/", "x.log"])
    assert list_names(tmp_path / "*.log") == ["x.log"]


def test_linked_directories_are_listed_once(tmp_path):
    create_files(tmp_path, "in/real/a.csv", "elsewhere/b.csv")
    for link, target in {"linked": "../elsewhere", "latest": "real", "real/loop": ".."}.items():
        (tmp_path / "in" / link).symlink_to(target)
    for source in ("in", "in/**/*.csv", "in/*/*.csv", "in/*"):
        assert list_names(tmp_path / source) == ["linked/b.csv", "real/a.csv"]


def test_broken_links_and_unreadable_directories_are_errors(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="does not exist"):
        find_files(tmp_path / "gone/*.csv", allow_empty=True)
    create_files(tmp_path, "in/a.csv", "in/closed/b.csv")
    (tmp_path / "in/share").symlink_to("../unmounted")
    for source in ("in", "in/*/*.csv"):
        with pytest.raises(InputError, match=r"share is .* a broken link"):
            find_files(tmp_path / source)
    iterdir = Path.iterdir

    def iterdir_or_deny(path):  # Permissions would not stop a test that runs as root.
        if path.name == "closed":
            raise PermissionError(13, "Permission denied", str(path))
        return iterdir(path)

    monkeypatch.setattr(Path, "iterdir", iterdir_or_deny)
    with pytest.raises(InputError, match=r"denied.*closed"):
        find_files(tmp_path / "in", allow_empty=True)
    assert list_names(tmp_path / "in/a*") == ["a.csv"]


@pytest.mark.parametrize(
    ("table_format", "log", "rows"),
    [
        ("Delta", "_delta_log/0.json", "y=1"),
        ("Iceberg", "metadata/v1.metadata.json", "data/y=1"),
        ("Hudi", ".hoodie/hoodie.properties", "y=1"),
    ],
)
def test_table_format_directory_is_rejected(table_format, log, rows, tmp_path):
    create_files(tmp_path / "t", log, f"{rows}/a.parquet")
    sources = ["", "t/**/*.parquet", f"t/{rows}"]
    if table_format != "Delta":  # A Delta table's own directory is a valid source.
        sources.append("t")
    for source in sources:
        with pytest.raises(InputError, match=f"/t is an? {table_format} table"):
            find_files(tmp_path / source)
