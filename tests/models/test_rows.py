import numpy as np
import pytest
import torch
from torch.testing import assert_close

from streamer.examples import BLANK
from streamer.models.rows import (
    ENERGY_FLOOR,
    ENERGY_MEMORY,
    CpuRowTable,
    RowGradient,
    RowTable,
    dense_gradient,
)
from tests.models.helpers import CPU, NODES, filled, random_slots

RATE = 0.1
each_form = pytest.mark.parametrize("form", [RowTable, CpuRowTable])
# Less than a cache line, a ragged length, and the usual one.
each_dim = pytest.mark.parametrize("dim", [2, 19, 64])


def normal(draws, *shape):
    return torch.from_numpy(draws.standard_normal(shape, np.float32))


def random_gradient(draws, dim, count=9, columns=4):
    slots = torch.from_numpy(random_slots(draws, count, columns))
    return RowGradient(slots, normal(draws, count, columns), normal(draws, count, dim))


def assert_same_with_gradient(found, expected, inputs, draws):
    upstream = normal(draws, *expected.shape)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(each, inputs, upstream) for each in (found, expected)))


@each_form
@each_dim
def test_dots_and_their_gradient_agree_with_plain_indexing(form, dim):
    table, draws = filled(form, dim), np.random.default_rng(dim)
    slots, _, queries = random_gradient(draws, dim)
    queries.requires_grad_()
    expected = torch.einsum("ncd,nd->nc", table.values[slots], queries)
    assert_same_with_gradient(table.dots(slots, queries), expected, queries, draws)


@each_form
@each_dim
def test_weighted_sums_and_their_gradient_agree_with_plain_indexing(form, dim):
    table, draws = filled(form, dim), np.random.default_rng(dim)
    slots, weights, _ = random_gradient(draws, dim)
    weights.requires_grad_()
    expected = torch.einsum("ncd,nc->nd", table.values[slots], weights)
    assert_same_with_gradient(table.weighted_sums(slots, weights), expected, weights, draws)


@each_form
@each_dim
def test_a_step_is_adagrad_on_the_sum_of_each_rows_gradients(form, dim):
    table, draws = filled(form, dim), np.random.default_rng(dim)
    values, energy = table.values.clone(), table.energy.clone()
    for _ in range(5):
        gradient = random_gradient(draws, dim)
        table.mark_stored()
        table.descend(gradient, RATE)
        named = set(gradient.slots.flatten().tolist()) - {BLANK}
        for slot in named:
            total = sum(
                gradient.coefficients[row, column] * gradient.directions[row]
                for row, column in (gradient.slots == slot).nonzero()
            )
            energy[slot] = ENERGY_MEMORY * energy[slot] + (total**2).mean()
            values[slot] -= RATE * total / (energy[slot] + ENERGY_FLOOR).sqrt()
        assert_close((table.values, table.energy), (values, energy))
        assert set(table.changed.nonzero().flatten().tolist()) - {BLANK} == named
    assert not table.values[BLANK].any()


@each_dim
def test_the_cpu_form_follows_the_general_one_over_many_steps(dim):
    tables, draws = (filled(RowTable, dim), filled(CpuRowTable, dim)), np.random.default_rng(0)
    for _ in range(50):
        slots = torch.from_numpy(random_slots(draws, 20, 3))
        pull = normal(draws, 20, 3, dim)
        for table in tables:
            table.descend(dense_gradient(slots, table.gather(slots) - pull), RATE)
    assert_close(*(table.values[: NODES + 1] for table in tables), rtol=1e-4, atol=1e-4)


@each_form
def test_growing_keeps_rows_energy_and_marks(form):
    table = filled(form)
    table.descend(random_gradient(np.random.default_rng(0), table.values.shape[1]), RATE)
    before = [each.clone() for each in (table.values, table.energy, table.changed)]
    table.reserve(100 * NODES)
    for old, new in zip(before, (table.values, table.energy, table.changed), strict=True):
        assert len(new) >= 100 * NODES
        assert torch.equal(new[: len(old)], old)
        assert not new[len(old) :].any()


@each_form
def test_changed_rows_come_back_into_other_slots(form):
    table, draws = filled(form), np.random.default_rng(0)
    gradient = random_gradient(draws, table.values.shape[1])
    table.descend(gradient, RATE)
    numbers = np.array([0, *(1 + draws.permutation(NODES))])
    changed = sorted(set(gradient.slots.flatten().tolist()) - {BLANK})
    slots, pack = table.changed_rows()
    assert slots.tolist() == changed
    run = pack(slots, numbers[slots])

    restored = form(table.values.shape[1], CPU)
    restored.reserve(NODES + 1)
    restored.restore(run.keys, run, is_stored=True)
    assert torch.equal(restored.values[numbers[changed]], table.values[changed])
    assert torch.equal(restored.energy[numbers[changed]], table.energy[changed])
    table.mark_stored()
    assert not [*table.changed_rows().slots, *restored.changed_rows().slots]


@each_form
@each_dim
def test_differences_agree_with_plain_indexing(form, dim):
    table, pairs = (
        filled(form, dim),
        torch.from_numpy(random_slots(np.random.default_rng(0), 20, 2)),
    )
    assert_close(table.differences(pairs), table.values[pairs[:, 0]] - table.values[pairs[:, 1]])
