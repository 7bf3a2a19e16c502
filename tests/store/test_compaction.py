import pytest

from streamer.store import Store
from streamer.store.compaction import MIN_MERGED_COMMITS
from tests.service.daemon import eventually
from tests.store.helpers import commit_generation


def tables(folder):
    return {path.name for path in folder.rglob("*.sst")}


def test_small_commits_onto_a_large_state_are_not_rewritten(tmp_path):
    written = set()
    with Store(tmp_path, create=True) as store:
        for generation in range(MIN_MERGED_COMMITS):
            commit_generation(store, generation, rows=10 if generation else 3000)
            written |= tables(tmp_path)
    assert tables(tmp_path) == written
    assert len(written) == MIN_MERGED_COMMITS


@pytest.mark.parametrize(("rows", "commits"), [(10, MIN_MERGED_COMMITS + 10), (3000, 6)])
def test_many_commits_are_merged_and_so_are_a_few_large_ones(tmp_path, rows, commits):
    with Store(tmp_path, create=True) as store:
        for generation in range(commits):
            commit_generation(store, generation, rows=rows if generation else 3000)
        # Not the files: those of a merge that ends during a commit stay until the next merge.
        eventually(lambda: len(store._database.live_files()) < commits)
