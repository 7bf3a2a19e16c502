"""`htne` and `thine` against their formulas, written out term by term in double precision."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_equal
from torch.nn.functional import logsigmoid

from streamer.config import MAX_HOPS
from streamer.examples import BLANK
from streamer.models.distance import FIRST_DECAY, decay_of
from tests.models.helpers import (
    DIM,
    NODES,
    RELATIONS,
    new_model,
    random_examples,
    row_steps,
    state_of,
    tensors,
)

PATHS = 5
each_preset = pytest.mark.parametrize("preset", ["htne", "thine"])


def g(u, one, other):
    return -((u[one] - u[other]) ** 2).sum()


def htne(u, delta, _weights, event, y):
    x = event.source
    met = [(h, age) for h, age in zip(event.history, event.history_age, strict=True) if h != BLANK]
    total = g(u, x, y)
    for h, age in met:
        w = g(u, x, h).exp() / sum(g(u, x, other).exp() for other, _ in met)
        total = total + w * g(u, h, y) * torch.exp(-delta[x] * float(age))
    return total


def thine(u, delta, weights, event, y):
    x = event.source
    omega, theta = weights["path"][:PATHS].softmax(0), weights["hop"].softmax(0)
    total = g(u, x, y)
    for m, path in enumerate(event.instance_path):
        nodes = [x, *(node for node in event.instances[m] if node != BLANK)]
        for hop in range(len(nodes) - 1):
            decayed = torch.exp(-delta[x] * delta[y] * float(event.instance_age[m, hop]))
            total = total + omega[path] * theta[hop] * g(u, nodes[hop], nodes[hop + 1]) * decayed
    return total


FORMULAS = {"htne": htne, "thine": thine}


def examples_for(preset, seed=0):
    """Instances have from 0 to 4 edges."""
    examples, draws = random_examples(seed, count=6, preset=preset), np.random.default_rng(seed)
    examples.instances[...] *= np.cumprod(examples.instances != BLANK, 2, np.int32)
    examples.instance_path[...] = draws.integers(PATHS, size=examples.instance_path.shape)
    return examples


def scrambled(preset):
    model, generator = new_model(preset=preset), torch.Generator().manual_seed(0)
    model.follow_schema(RELATIONS, PATHS)
    for name, spread, width in ("vectors", 0.25, DIM), ("decays", 1.5, 1):
        rows = spread * torch.randn(NODES, width, generator=generator)
        model.tables[name].assign(torch.arange(1, NODES + 1), rows)
    model.preset.vectors.energy[1 : NODES + 1] = 1
    model.weights.values.normal_(generator=generator)
    return model


def literally(preset, model, examples):
    """Log-intensities, each event's loss, and the leaves: u, stored δ, and the shared weights."""
    u, stored, values = leaves = [
        each.double().requires_grad_()
        for each in (model.preset.vectors.values, model.preset.decays.values, model.weights.values)
    ]
    delta, weights = decay_of(stored[:, 0]), model.weights.named(values)
    scores, losses = [], []
    for event in map(examples._make, zip(*examples, strict=True)):
        row = [FORMULAS[preset](u, delta, weights, event, y) for y in event.candidates]
        false = [each for each, y in zip(row[1:], event.candidates[1:], strict=True) if y != BLANK]
        scores.append(torch.stack(row))
        losses.append(-logsigmoid(row[0]) - sum(logsigmoid(-each) for each in false))
    return torch.stack(scores), torch.stack(losses), leaves


def summed(table, gradient):
    each = gradient.coefficients[:, :, None] * gradient.directions[:, None]
    return torch.zeros_like(table.values).index_add_(
        0, gradient.slots.flatten(), each.flatten(0, 1)
    )


@each_preset
@pytest.mark.parametrize("seed", range(2))
def test_scores_and_the_gradients_of_all_rows_follow_the_formula(preset, seed):
    model, examples = scrambled(preset), examples_for(preset, seed)
    scores, losses, (u, stored, _) = literally(preset, model, examples)
    assert_allclose(model.score(examples), scores.detach(), rtol=1e-4, atol=1e-5)
    weights, share = model.weights.named(model.weights.values), torch.from_numpy(examples.weight)
    steps = row_steps(model.preset, weights, tensors(examples))
    expected = torch.autograd.grad(losses @ share.double(), [u, stored])
    for step, gradient in zip(steps, expected, strict=True):
        assert gradient[1:].abs().max() > 0.01
        assert_allclose(summed(*step)[1:], gradient[1:], rtol=1e-3, atol=1e-4)


def test_the_gradients_of_both_attentions_follow_the_formula():
    model, examples = scrambled("thine"), examples_for("thine")
    _, expected, (*_, leaf) = literally("thine", model, examples)
    expected = expected * torch.from_numpy(examples.weight)
    values = model.weights.values.clone().requires_grad_()
    losses = model.preset.losses(model.weights.named(values), tensors(examples)).each
    assert_allclose(losses.detach(), expected.detach(), rtol=1e-4)
    (found,), (wanted,) = map(torch.autograd.grad, [losses.sum(), expected.sum()], [values, leaf])
    assert wanted.count_nonzero() == PATHS + MAX_HOPS
    assert_allclose(found, wanted, rtol=1e-3, atol=1e-5)


@each_preset
def test_a_step_moves_the_nodes_involved_and_their_vectors_are_the_export(preset):
    model, examples = scrambled(preset), examples_for(preset)
    event = examples._make(block[3:4] for block in examples)
    event.source[:], event.candidates[:] = 1, [2, 3, 4, 5]
    event.instances[:, 2:] = BLANK
    before = state_of(model)
    model.learn(event)
    after = state_of(model)
    moved = {name: set(np.nonzero(before[name] != after[name])[0]) for name in model.tables}
    involved = {1, 2, 3, 4, 5, *event.history.ravel(), *event.instances.ravel()} - {BLANK}
    assert len(involved) > 5
    assert moved == {"vectors": involved, "decays": {1} if preset == "htne" else {1, 2, 3, 4, 5}}
    assert_equal(model.vectors(np.arange(NODES + 1)), after["vectors"])


@each_preset
def test_a_node_that_no_step_has_reached_scores_as_one_never_seen(preset):
    model, examples = scrambled(preset), examples_for(preset)
    model.admit(np.array([NODES + 1]), np.array([NODES + 1]))
    examples.candidates[:, :2] = BLANK, NODES + 1
    scores = model.score(examples)
    assert_allclose(scores[:, 0], scores[:, 1], rtol=1e-6)


@each_preset
def test_a_step_that_is_not_finite_changes_nothing(preset):
    model, examples = scrambled(preset), examples_for(preset)
    examples.history_age[3] = examples.instance_age[3] = np.nan
    before = state_of(model)
    model.learn(examples)
    assert_equal(state_of(model), before)
    assert model.skipped_steps == 1


def test_a_decay_starts_at_its_first_value_and_is_positive_and_finite_far_from_it():
    low, first, high = decay_of(torch.tensor([-50.0, 0, 1e6])).tolist()
    assert 0 < low < first < high < np.inf
    assert first == pytest.approx(FIRST_DECAY)
