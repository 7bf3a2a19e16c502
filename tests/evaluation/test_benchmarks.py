import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner
from pyarrow import csv

from benchmarks import links, thine_tasks, vectors, weights
from benchmarks.partners import link_auc, partners_in, precisions
from streamer.evaluation.assessment import assess
from streamer.evaluation.population import Population
from tests.evaluation.helpers import table_of
from tests.graph.helpers import Event, batch_of, random_stream


@pytest.mark.parametrize("benchmark", [links, vectors, thine_tasks, weights])
def test_a_benchmark_skips_without_the_public_sets(benchmark):
    result = CliRunner().invoke(benchmark.main, env={"STREAMER_DATA": None})
    assert (result.exit_code, "Skipped: STREAMER_DATA" in result.output) == (0, True)


def test_the_link_table_holds_the_mean_of_the_evaluators_figures(tmp_path):
    path = tmp_path / "uci" / "events.csv.gz"
    path.parent.mkdir()
    with pa.output_stream(path) as file:
        csv.write_csv(table_of(random_stream(0, 200)), file)
    arguments = ["--set=uci", "--seeds=2", "--weight=frozen"]
    shown = CliRunner().invoke(links.main, arguments, env={"STREAMER_DATA": str(tmp_path)}).output
    runs = [assess(path, {"seed": seed, "device": "cpu"}, frozen=True).figures for seed in (0, 1)]
    assert f"| {np.mean([run['ap'] for run in runs]):.2f} |" in shown.splitlines()[2]


def test_partners_share_a_target_and_precision_counts_them_among_the_nearest():
    events = pa.table({"src": list("abcad?"), "dst": list("xxyyzz")})
    partners = partners_in(events, pa.array(list("abcd")))
    assert np.column_stack(partners.nonzero()).tolist() == [[0, 1], [0, 2], [1, 0], [2, 0]]
    places = np.array([[0.0], [1.0], [5.0], [7.0]])
    assert precisions(places, partners, [1, 3]) == pytest.approx([200 / 3, 400 / 9])


def test_link_auc_is_high_only_if_partners_lie_close():
    nodes, random = np.arange(600), np.random.default_rng(0)
    partners = partners_in(pa.table({"src": nodes, "dst": nodes // 4}), pa.array(nodes))
    assert link_auc(random.normal(size=(150, 4)).repeat(4, axis=0), partners, 0) > 98
    assert link_auc(random.normal(size=(600, 4)), partners, 0) == pytest.approx(50, abs=5)


def test_als_scores_an_event_without_its_own_time_or_any_later_one():
    als = pytest.importorskip("benchmarks.als", reason="implicit is not installed")
    events = random_stream(0, 300, nodes=25, relations=1)
    # Every target is numbered before the two streams part.
    events = [Event(-1, "u0", "r0", f"i{number}") for number in range(25)] + events
    time = events[280].time
    changed = [each._replace(dst="i0") if each.time >= time else each for each in events]
    rows = slice(250, sum(each.time <= time for each in events))

    def scores(events):
        population = Population(batch_of(events))
        population.is_new_pair[:] = True
        scorer = als.RefittedAls(population, slice(250, len(events)), "u r0 i", 0)
        return scorer.score(rows, np.tile(np.arange(25), (rows.stop - rows.start, 1)))["als"]

    assert scores(events).any(1).all()
    assert np.array_equal(scores(events), scores(changed))
