"""Random inputs for the model, and its state as plain arrays."""

import numpy as np
import torch

from streamer.config import MAX_METAPATHS, resolve
from streamer.examples import (
    BLANK,
    HISTORY_KINDS,
    NEGATIVES_PER_GROUP,
    NEIGHBOURHOOD_SIZE,
    READINGS,
    SLOT_FIELDS,
    WALK_LENGTH,
    WALKS_PER_GROUP,
    Neighbourhoods,
    Walks,
    blank_examples,
)
from streamer.models.model import Model

CPU = torch.device("cpu")
NODES, DIM, RELATIONS = 30, 8, 3


def random_slots(draws, *shape):
    """With repeats, and with BLANK for about a quarter."""
    slots = draws.integers(BLANK + 1, NODES + 1, shape, np.int32)
    slots[draws.random(shape) < 0.25] = BLANK
    return slots


def random_examples(seed, count=12, candidates=4, preset="hawkes"):
    """The first has no history and no instances."""
    draws, examples = (
        np.random.default_rng(seed),
        blank_examples(count, candidates, READINGS[preset]),
    )
    for name, block in examples._asdict().items():
        if name in SLOT_FIELDS:
            block[...] = random_slots(draws, *block.shape)
        elif block.dtype == np.float32:
            block[...] = draws.exponential(3, block.shape)
    bounds = {"relation": RELATIONS, "history_kind": HISTORY_KINDS, "instance_path": MAX_METAPATHS}
    for name, bound in bounds.items():
        getattr(examples, name)[...] = draws.integers(bound, size=getattr(examples, name).shape)
    examples.history[0] = examples.instances[0] = BLANK
    return examples


def random_walks(seed, groups=2):
    draws = np.random.default_rng(seed)
    return Walks(
        random_slots(draws, groups * WALKS_PER_GROUP),
        random_slots(draws, groups * WALKS_PER_GROUP, WALK_LENGTH),
        random_slots(draws, groups, NEGATIVES_PER_GROUP),
    )


def random_neighbourhoods(seed, count=10):
    """The first has no neighbour."""
    draws = np.random.default_rng(seed)
    neighbours = random_slots(draws, count, NEIGHBOURHOOD_SIZE)
    neighbours[0] = BLANK
    degree = draws.integers(1, 1000, neighbours.shape) * (neighbours != BLANK)
    centre = 1 + draws.permutation(NODES)[:count]
    return Neighbourhoods(centre.astype(np.int32), neighbours, degree.astype(np.float32))


def tensors(arrays):
    return type(arrays)(*map(torch.from_numpy, arrays))


def filled(table_class, dim=DIM, seed=0, device=CPU):
    table = table_class(dim, device)
    table.reserve(NODES + 1)
    rows = torch.randn(NODES, dim, generator=torch.Generator().manual_seed(seed))
    table.assign(torch.arange(1, NODES + 1, device=device), rows.to(device))
    table.mark_stored()
    return table


def new_model(device=CPU, seed=0, preset="hawkes"):
    model = Model(resolve({"model.dim": DIM, "model.preset": preset, "seed": seed}), device)
    model.follow_schema(RELATIONS, MAX_METAPATHS)
    model.admit(np.arange(BLANK + 1, NODES + 1), np.arange(1, NODES + 1))
    return model


def train(model, seeds):
    for seed in seeds:
        model.learn(random_examples(seed))
        model.rehearse(random_walks(seed))
        model.publish(random_neighbourhoods(seed))
    return model


def state_of(model):
    """A copy of all that training changes, but for the counts of steps."""
    state = model.weights.arrays() | {
        name: tensor.cpu().numpy() for name, tensor in model.preset.buffers().items()
    }
    for name, table in model.tables.items():
        state[name] = table.values[: NODES + 1].cpu().numpy()
        state[f"{name} energy"] = table.energy[: NODES + 1].cpu().numpy()
    return {name: array.copy() for name, array in state.items()}


def row_steps(preset, weights, examples):
    losses = preset.losses(weights, examples)
    return losses.to_rows(*torch.autograd.grad(losses.each.sum(), losses.leaves))
