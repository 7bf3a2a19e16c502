import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_equal

from streamer.errors import DivergedError
from streamer.examples import BLANK
from streamer.models.progress import MOST_SKIPS_IN_A_ROW
from tests.models.helpers import (
    NODES,
    RELATIONS,
    new_model,
    random_examples,
    random_walks,
    state_of,
    train,
)

REAL_FIELDS = ["weight", "source_features", "history_age", "instance_age", "candidate_features"]


def spoiled(field="candidate_features", value=np.nan):
    examples = random_examples(0)
    getattr(examples, field)[3] = value
    return examples


def test_steps_on_one_batch_lift_its_true_targets_above_the_others():
    model, examples = new_model(), random_examples(0)
    examples.candidates[:] = 1 + np.arange(examples.candidates.size).reshape(-1, 4) % NODES
    examples.weight[:] = 1
    assert model.score(examples).argmax(1).any()
    for _ in range(60):
        model.learn(examples)
    assert (model.score(examples).argmax(1) == 0).all()


def test_rehearsal_draws_a_start_towards_its_hops_and_away_from_negatives():
    model, walks = new_model(), random_walks(0, groups=1)
    walks.start[:], walks.hops[:], walks.negatives[:] = 1, 2, 3
    for _ in range(5):
        model.rehearse(walks)
    start, targets = model.preset.sources.values[1], model.preset.targets.values
    assert start @ targets[2] > 0 > start @ targets[3]


def test_a_heavier_event_pulls_harder():
    def pull(weight):
        model, examples = train(new_model(), range(3)), random_examples(9)
        examples.source[:], examples.weight[:] = np.arange(1, len(examples.source) + 1), 1
        examples.weight[4], before = weight, model.preset.sources.values[5].clone()
        model.learn(examples)
        return (model.preset.sources.values[5] - before).norm()

    assert pull(5) > pull(1) > pull(0.2)


def test_the_network_learns_which_events_happen_and_not_how_heavy_they_are():
    def network_after(weights):
        model, examples = new_model(), random_examples(9)
        examples.weight[:] = weights
        model.learn(examples)
        return model.weights.named(model.weights.values)["from_candidate"]

    assert torch.equal(network_after(np.arange(1, 13)), network_after(1))


def test_blank_rows_stay_zero():
    for name, table in train(new_model(), range(5)).tables.items():
        assert not table.values[BLANK].any(), name
        assert table.values[BLANK + 1 : NODES + 1].any(1).all(), name


def test_first_vectors_follow_the_seed_and_the_number_but_not_the_slot():
    model, other_seed = new_model(), new_model(seed=1)
    model.admit(np.array([NODES + 1]), np.array([7]))
    assert torch.equal(model.preset.sources.values[NODES + 1], model.preset.sources.values[7])
    assert not torch.equal(model.preset.sources.values[1:8], other_seed.preset.sources.values[1:8])
    assert len(model.preset.sources.values[1 : NODES + 1].unique(dim=0)) > NODES // 2
    assert not model.preset.targets.values.any()


def test_scoring_changes_nothing_even_for_a_relation_never_seen():
    model, examples = train(new_model(), range(3)), random_examples(9)
    examples.relation[::2] = RELATIONS + 100
    before = state_of(model)
    assert np.isfinite(model.score(examples)).all()
    assert_equal(state_of(model), before)


def test_a_score_does_not_depend_on_the_other_rows():
    model, examples = train(new_model(), range(3)), random_examples(9)
    alone = model.score(examples._make(block[5:6] for block in examples))
    assert_allclose(alone[0], model.score(examples)[5], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("field", REAL_FIELDS)
def test_a_step_that_is_not_finite_changes_nothing(field, value):
    model = train(new_model(), range(3))
    before = state_of(model)
    model.learn(spoiled(field, value))
    assert_equal(state_of(model), before)
    assert (model.steps, model.skipped_steps) == (3, 1)
    assert np.isfinite(model.loss)


def test_a_rehearsal_step_that_overflows_changes_nothing():
    model = train(new_model(), range(3))
    model.preset.sources.values[5] = model.preset.targets.values[6] = 1e30
    before = state_of(model)
    model.rehearse(random_walks(0))
    assert_equal(state_of(model), before)
    assert model.skipped_steps == 1


def test_only_an_unbroken_run_of_skipped_steps_is_divergence():
    model = new_model()
    for _ in range(2):
        model.learn(random_examples(0))
        for _ in range(MOST_SKIPS_IN_A_ROW - 1):
            model.learn(spoiled())
    with pytest.raises(DivergedError, match=r"not finite.*row_rate"):
        model.learn(spoiled())


def test_sound_rehearsal_does_not_hide_that_no_event_is_learned():
    model = new_model()
    for _ in range(MOST_SKIPS_IN_A_ROW - 1):
        model.learn(spoiled())
        model.rehearse(random_walks(0))
    with pytest.raises(DivergedError):
        model.learn(spoiled())


def test_a_score_has_the_latest_weights_whatever_was_scored_before():
    asked, quiet, examples = new_model(), new_model(), random_examples(9)
    first = asked.score(examples)
    small = {name: array.copy() for name, array in quiet.small_arrays().items()}
    for model in asked, quiet:
        train(model, range(3))
    assert_equal(trained := asked.score(examples), quiet.score(examples))
    asked.restore(small)
    assert not np.array_equal(first, trained)
    assert not np.array_equal(asked.score(examples), trained)
