import pytest
import torch
from torch.nn.functional import silu
from torch.testing import assert_close

from streamer.examples import BLANK
from streamer.models import hawkes, query
from streamer.models.rows import CpuRowTable, RowTable
from streamer.models.weights import Named
from tests.models.helpers import (
    CPU,
    DIM,
    RELATIONS,
    filled,
    new_model,
    random_examples,
    row_steps,
    tensors,
)


def decayed_mean(entries, power, vectors):
    """Σ w·v over (slot, age, weight), with w ∝ weight / (1 + age)^power."""
    entries = [each for each in entries if each[0] != BLANK]
    masses = [weight * (1 + age) ** -power for _, age, weight in entries]
    total = sum(mass * vectors[slot] for mass, (slot, *_) in zip(masses, entries, strict=True))
    return torch.zeros(DIM) + total / (sum(masses) + query.LEAST_MASS)


def literal_intensity(weights, example, own, vectors):
    """log λ and ⟨q, v⟩ of one event's candidates."""
    mine = {name: table[example.relation] for name, table in weights.items()}
    kind, omega, theta = (mine[name].softmax(0) for name in ("kind", "path", "hop"))
    powers = torch.sigmoid(mine["decay"] - 1)
    by_rank = (1.0 + torch.arange(len(example.history))) ** -(query.FIRST_RANK_DECAY + mine["rank"])
    by_entry = kind[example.history_kind] * by_rank
    history = zip(example.history, example.history_age, by_entry, strict=True)
    hops = [
        (slot, example.instance_age[instance, hop], omega[path] * theta[hop])
        for instance, path in enumerate(example.instance_path)
        for hop, slot in enumerate(example.instances[instance])
    ]
    a, b, c = 1 + query.GAIN_PACE * mine["part_gain"]
    own_part, history_part = mine["query"] + a * own, b * decayed_mean(history, powers[0], vectors)
    whole = own_part + history_part + c * decayed_mean(hops, powers[1], vectors)
    scale = hawkes.INPUT_SCALE
    source = scale * example.source_features.log1p()
    gate = weights["output"] + mine["gate_bias"] + scale * source @ weights["gate"]
    rows = []
    for slot, features in zip(example.candidates, example.candidate_features, strict=True):
        products = torch.stack([part @ vectors[slot] for part in (own_part, history_part, whole)])
        candidate = scale * torch.cat([features.log1p(), products.detach()])
        inputs = candidate @ weights["from_candidate"] + source @ weights["from_source"]
        hidden = silu(inputs + mine["hidden_bias"])
        rows.append(torch.stack([hidden @ gate + mine["output_bias"][0], products[2]]))
    return torch.stack(rows)


def intensity(weights, examples, own, targets):
    queries = query.query_of(weights, examples, own, targets)
    return hawkes.intensity(weights, examples, queries, targets)


@pytest.fixture
def inputs():
    """Weights with no entry at its first value, examples, and the sources' vectors."""
    generator = torch.Generator().manual_seed(0)
    weights = hawkes.first_weights(0, DIM, CPU)
    weights.reserve(RELATIONS)
    values = weights.values + 0.3 * torch.randn(len(weights.values), generator=generator)
    examples = tensors(random_examples(0))
    own = torch.randn(len(examples.source), DIM, generator=generator).requires_grad_()
    return values.requires_grad_(), weights.named(values), examples, own


@pytest.mark.parametrize("form", [RowTable, CpuRowTable])
def test_the_intensity_and_its_gradients_agree_with_the_literal_formula(form, inputs):
    (values, weights, examples, own), targets = inputs, filled(form)
    scores = intensity(weights, examples, own, targets)
    found = torch.stack([scores.log_intensity, scores.vector_term], 2)
    one_by_one = map(examples._make, zip(*examples, strict=True))
    expected = torch.stack(
        [
            literal_intensity(weights, example, vector, targets.values)
            for example, vector in zip(one_by_one, own, strict=True)
        ]
    )
    assert_close(found, expected, rtol=1e-4, atol=1e-4)
    upstream = torch.randn(found.shape, generator=torch.Generator().manual_seed(1))
    gradients = [
        torch.autograd.grad(each, [values, own], upstream, retain_graph=True)
        for each in (found, expected)
    ]
    assert_close(*gradients, rtol=1e-3, atol=1e-3)


def test_the_loss_of_the_network_does_not_train_the_vectors(inputs):
    _, weights, examples, own = inputs
    log_intensity, term = intensity(weights, examples, own, filled(CpuRowTable))
    logistic, softmax = hawkes.network_losses(log_intensity), hawkes.vector_losses(term, 1, 0)
    assert torch.autograd.grad(logistic.sum(), own, allow_unused=True, retain_graph=True) == (None,)
    assert torch.autograd.grad(softmax.sum(), own)[0].any()


def test_the_losses_are_negative_log_likelihoods_of_candidate_zero():
    generator = torch.Generator().manual_seed(0)
    logits, terms = torch.randn(2, 5, 4, generator=generator)
    chances, repeats = torch.sigmoid(logits), torch.arange(5.0)
    logistic = -(chances[:, 0] * (1 - chances[:, 1:]).prod(1)).log()
    ranking, softmax = (-(each[:, 0].exp() / each.exp().sum(1)).log() for each in (logits, terms))
    assert_close(hawkes.network_losses(logits), logistic + hawkes.RANKING_WEIGHT * ranking)
    assert_close(hawkes.vector_losses(terms, 3, repeats), 3 * softmax / (1 + repeats))


def test_row_gradients_are_those_of_the_literal_formula_but_for_the_instances(inputs):
    (_, weights, examples, _), preset = inputs, new_model().preset
    weights = Named((name, each.detach()) for name, each in weights.items())
    preset.targets = filled(CpuRowTable)
    examples.instances[:] = BLANK
    u, v = (table.values.clone().requires_grad_() for table in (preset.sources, preset.targets))
    terms = [
        literal_intensity(weights, example, u[example.source], v)[:, 1]
        for example in map(examples._make, zip(*examples, strict=True))
    ]
    loss = hawkes.vector_losses(torch.stack(terms), examples.weight, examples.repeats).sum()
    found = {preset.sources: torch.zeros_like(u), preset.targets: torch.zeros_like(v)}
    for table, step in row_steps(preset, weights, examples):
        each = step.coefficients[:, :, None] * step.directions[:, None]
        found[table].index_add_(0, step.slots.flatten(), each.flatten(0, 1))
    for mine, literal in zip(found.values(), torch.autograd.grad(loss, [u, v]), strict=True):
        assert_close(mine[BLANK + 1 :], literal[BLANK + 1 :], rtol=1e-3, atol=1e-3)
