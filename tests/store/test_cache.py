"""Cache keys, and pruning of the cache."""

import pytest

from bayes_tasks.store import cache
from tests.flows.project import make_customers


@pytest.mark.parametrize("library", sorted({"pandas", "scikit-learn", *cache.KEYED_LIBRARIES}))
def test_library_upgrade_changes_the_code_digest(library, monkeypatch):
    compute_uncached_digest = cache.compute_code_digest.__wrapped__
    original_digest = compute_uncached_digest()
    get_installed_version = cache.version

    monkeypatch.setattr(
        cache, "version", lambda name: "999" if name == library else get_installed_version(name)
    )

    assert compute_uncached_digest() != original_digest


def test_clean_up_keeps_foreign_files_in_the_cache_directory(project):
    foreign_path = project.write_table("store/cache/artifacts/mine/notes.csv", make_customers(3))
    artifact_path = project.write_table(
        f"store/cache/artifacts/{'0' * 32}/a.csv", make_customers(3)
    )

    project.store.clean_up(max_cache_bytes=0)

    assert foreign_path.exists()
    assert not artifact_path.exists()
