from bayes_tasks.core import atomic_write
from bayes_tasks.core.atomic_write import defer_directory_sync, write_atomically
from bayes_tasks.core.parallel import parallel_map


def test_files_are_synced_before_rename_and_their_directory_once(tmp_path, monkeypatch):
    synced = []

    def write_file(name):
        with write_atomically(tmp_path / name) as temporary_path:
            temporary_path.write_text(name)

    def record_sync(path):
        synced.append(
            path.read_text() if path.name.startswith(atomic_write.TEMPORARY_PREFIX) else path
        )

    monkeypatch.setattr(atomic_write, "_fsync_path", record_sync)
    with defer_directory_sync():
        parallel_map(write_file, "abc")
        assert sorted(synced) == sorted(path.name for path in tmp_path.iterdir()) == list("abc")
    write_file("d")
    assert synced[3:] == [tmp_path, "d", tmp_path]
