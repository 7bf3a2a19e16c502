"""Padded, masked steps against the CPU's. With no GPU, the CPU takes them in the GPU's way."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_equal

from streamer.config import MAX_METAPATHS
from streamer.errors import DivergedError
from streamer.examples import BLANK
from streamer.models import replay, rows
from streamer.models.model import PRESETS
from streamer.models.progress import MOST_SKIPS_IN_A_ROW, Progress
from tests.gpu.helpers import HAS_GPU, needs_gpu
from tests.models.helpers import (
    CPU,
    NODES,
    RELATIONS,
    new_model,
    random_examples,
    random_neighbourhoods,
    random_walks,
    state_of,
)

each_preset = pytest.mark.parametrize("preset", PRESETS)
# Enough for a step to be captured, and then replayed on other input.
STEPS = replay.RUNS_BEFORE_CAPTURE + 2


@pytest.fixture(autouse=True)
def _little_padding(monkeypatch):
    monkeypatch.setattr(replay, "FEWEST_ROWS", 16)


def replaying(preset="hawkes"):
    if HAS_GPU:
        return new_model(torch.device("cuda"), preset=preset)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rows, "CpuRowTable", rows.RowTable)
        model = new_model(preset=preset)
    model.replayer = replay.Replayer(CPU)
    return model


def examples_for(model, seed, count=12):
    examples = random_examples(seed, count, preset=model.settings.model.preset)
    examples.instance_path[...] %= model.preset.paths
    return examples


def train(model, seeds=range(STEPS), change=lambda examples: None):
    """Sizes fall within one class, so a step's padding lies where the last one had data."""
    for seed in seeds:
        examples = examples_for(model, seed, 15 - seed % STEPS)
        change(examples)
        model.learn(examples)
        if model.preset.revisits_graph:
            model.rehearse(random_walks(seed, 4 - seed % 2))
            model.publish(random_neighbourhoods(seed, 15 - seed % STEPS))
    model.progress.catch_up()
    return model


def assert_agree(found, expected):
    for name, array in state_of(expected).items():
        assert_allclose(state_of(found)[name], array, rtol=2e-3, atol=2e-3, err_msg=name)
    assert (found.steps, found.skipped_steps) == (expected.steps, expected.skipped_steps)
    assert found.loss == pytest.approx(expected.loss, rel=1e-3)


@each_preset
def test_steps_agree_with_the_cpu(preset):
    found, expected = train(replaying(preset)), train(new_model(preset=preset))
    assert_agree(found, expected)
    for table in found.tables.values():
        assert not table.values[BLANK].any()
        assert not table.energy[BLANK]
    examples = examples_for(found, 9)
    assert_allclose(found.score(examples), expected.score(examples), rtol=1e-2, atol=1e-2)


@needs_gpu
@each_preset
def test_a_size_that_keeps_coming_is_replayed(preset):
    model = train(replaying(preset))
    kinds = 3 if model.preset.revisits_graph else 1
    assert model.replayer.replays == kinds * (STEPS - replay.RUNS_BEFORE_CAPTURE)


def test_steps_go_on_where_they_cannot_be_captured(monkeypatch, caplog):
    def refuse(*_):
        raise RuntimeError("operation not permitted when stream is capturing")

    model = replaying()
    monkeypatch.setattr(model.replayer, "_stream", object())
    monkeypatch.setattr(model.replayer, "_capture", refuse)
    assert_agree(train(model), train(new_model()))
    assert caplog.text.count("CUDA graphs failed") == 1


@pytest.mark.parametrize("featured", [slice(0), slice(None, None, 3)], ids=["none", "a third"])
def test_only_events_with_features_train_the_weights(featured):
    def change(examples):
        examples.vectors_only[:] = True
        examples.vectors_only[featured] = False

    assert_agree(train(replaying(), change=change), train(new_model(), change=change))


def grow_tables(model):
    model.reserve(2 * rows.FIRST_DEVICE_ROWS)


def add_relations(model):
    model.weights.reserve(RELATIONS + 2)


def restore_weights(model):
    model.restore(model.small_arrays())


def change_paths(model):
    model.follow_schema(RELATIONS, MAX_METAPATHS // 2)


@pytest.mark.parametrize(
    ("preset", "move"),
    [
        ("hawkes", grow_tables),
        ("hawkes", add_relations),
        ("hawkes", restore_weights),
        ("thine", change_paths),
    ],
)
def test_steps_follow_what_has_moved_since_they_were_recorded(preset, move):
    models = replaying(preset), new_model(preset=preset)
    for model in models:
        move(train(model))
        train(model, range(STEPS, 2 * STEPS))
    assert_agree(*models)


@each_preset
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_step_that_is_not_finite_changes_nothing(preset, value):
    model = train(replaying(preset))
    for table in model.tables.values():
        table.mark_stored()
    before, examples = state_of(model), examples_for(model, 9)
    examples.weight[3] = value
    model.learn(examples)
    model.progress.catch_up()
    assert_equal(state_of(model), before)
    assert (model.steps, model.skipped_steps) == (STEPS, 1)
    for table in model.tables.values():
        assert not len(table.changed_rows().slots)


def test_a_rehearsal_step_that_overflows_changes_nothing():
    model = train(replaying())
    model.preset.sources.values[5] = model.preset.targets.values[6] = 1e30
    before = state_of(model)
    model.rehearse(random_walks(0, 4))
    model.progress.catch_up()
    assert_equal(state_of(model), before)
    assert model.skipped_steps == 1


def test_divergence_is_raised_one_step_late():
    model, examples = replaying(), random_examples(0)
    examples.candidate_features[3] = np.nan
    for _ in range(MOST_SKIPS_IN_A_ROW):
        model.learn(examples)
    with pytest.raises(DivergedError):
        model.learn(examples)


def test_scores_that_are_read_late_belong_to_their_own_step():
    model, expected, found = replaying(), [], []
    model.progress = Progress(lambda sample, scores: found.append(scores))
    model.weights.reserve(RELATIONS)
    reference = new_model()
    for seed in range(STEPS):
        examples = random_examples(seed, 15 - seed)
        expected.append(reference.score(examples))
        reference.learn(examples)
        model.learn(examples)
    assert len(found) == STEPS - 1
    model.progress.catch_up()
    assert_allclose(np.concatenate(found), np.concatenate(expected), rtol=1e-2, atol=1e-2)


@needs_gpu
@each_preset
def test_no_step_makes_the_host_wait_for_the_stream(preset):
    model = train(replaying(preset))
    torch.cuda.set_sync_debug_mode("error")
    try:
        model.admit(np.array([NODES + 1]), np.array([NODES + 1]))
        train(model)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert model.steps == 2 * STEPS
