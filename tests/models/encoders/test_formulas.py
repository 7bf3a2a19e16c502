"""Each encoder against its formula, written out node by node."""

import numpy as np
import pytest
import torch
from torch.nn.functional import elu, leaky_relu
from torch.testing import assert_close

from streamer.config import MAX_HOPS, resolve
from streamer.examples import BLANK, Surroundings, reach_of
from streamer.models.encoders.attention import BASES, SLOPE
from streamer.models.encoders.batch import SELF, batch_of
from streamer.models.encoders.evolution import PATH_PACE, SUMMARY_MEMORY
from streamer.models.encoders.importance import MOST_MOMENTS, Importance, Timeline, routes_of
from streamer.models.encoding import ENCODERS
from tests.models.helpers import CPU, DIM, NODES, random_slots

CHANNELS, PATHS, HEADS = 10, 3, 2


class Case:
    """Random weights and surroundings. The first node has no neighbour."""

    def __init__(self, name, layers):
        model = {"encoder": name, "layers": layers, "dim": DIM, "heads": HEADS, "fan_out": 6}
        settings, draws = resolve({"model": model}), np.random.default_rng(0)
        self.encoder, self.reach = ENCODERS[name](settings, CPU), reach_of(settings)
        self.encoder.weights.reserve(1 + CHANNELS)

        def noise(*shape):
            return torch.from_numpy(draws.normal(size=shape).astype(np.float32))

        self.values = (0.3 * noise(len(self.encoder.weights.values))).requires_grad_()
        for buffer in self.encoder.buffers().values():
            buffer.copy_(10 * noise(*buffer.shape))
        self.inputs = noise(NODES + 1, DIM)
        near, far, _ = self.reach
        slots = random_slots(draws, 12, self.reach.width)
        slots[0] = BLANK
        self.far_stop = near * (1 + far)
        slots[:, near : self.far_stop] *= (slots[:, :near] != BLANK).repeat(far, 1)
        kind = draws.integers(CHANNELS, size=slots.shape, dtype=np.int32)
        paths = draws.integers(PATHS, size=(len(slots), self.reach.walks))
        kind[:, self.far_stop :] = paths.repeat(MAX_HOPS, 1)
        age = draws.exponential(5, slots.shape).astype(np.float32)
        self.around = Surroundings(np.arange(1, 13, dtype=np.int32), slots, age, kind)
        self.batch = batch_of(self.around, self.reach, self.encoder.by_relation, CPU)
        own = self.inputs[self.batch.slots]
        self.layers = self.encoder.forward(self.values, own, self.batch, lambda each: each)

    def heard(self, row, columns, vector_of=None):
        """(kind, vector, age) of each entry."""
        _, slots, age, kind = self.around
        vector_of = vector_of or (lambda column: self.inputs[slots[row, column]])
        present = [column for column in columns if slots[row, column] != BLANK]
        return [(1 + int(kind[row, at]), vector_of(at), float(age[row, at])) for at in present]

    def literal(self, layer, row):
        named, (near, far, _) = self.encoder.weights.named(self.values), self.reach
        first, own = self.encoder.of_layer(named, 0), self.inputs[self.around.centre[row]]
        along = self.heard(row, range(self.far_stop, self.reach.width))
        paths = own, along, self.encoder.buffers().get("summaries")
        if not far:
            return layer(first, own, self.heard(row, range(near)), paths)

        def hidden(column):
            further = self.heard(row, range(near + column * far, near + (column + 1) * far))
            return layer(first, self.inputs[self.around.slots[row, column]], further, None)

        own = layer(first, own, self.heard(row, range(near)), None)
        last = self.encoder.of_layer(named, 1)
        return layer(last, own, self.heard(row, range(near), hidden), paths)


def attention(a, own, others, biases=None):
    parts = []
    for head, part in enumerate(torch.arange(DIM).chunk(HEADS)):
        of_head = torch.cat([a[:DIM][part], a[DIM:][part]])
        logits = torch.stack([of_head @ torch.cat([own[part], each[part]]) for each in others])
        if biases:
            logits = logits + torch.stack(biases)[:, head]
        alpha = leaky_relu(logits, SLOPE).softmax(0)
        parts.append(sum(weight * each[part] for weight, each in zip(alpha, others, strict=True)))
    return torch.cat(parts)


def by_relation(weights, own, heard):
    """(r, W_r, the vectors heard through r)."""
    heard = [(SELF, own, 0), *heard]
    for kind in {kind for kind, *_ in heard}:
        mixed = sum(weights["mix"][kind, base] * weights["bases"][base] for base in range(BASES))
        matrix = torch.eye(DIM) + weights["bases"][kind % BASES] + mixed
        yield kind, matrix, [vector for each, vector, _ in heard if each == kind]


def ie_hgcn(weights, own, heard, _):
    vectors, logits = [], []
    for kind, matrix, others in by_relation(weights, own, heard):
        messages = [each @ matrix for each in others]
        vectors.append(elu(attention(weights["attention"][kind], own @ matrix, messages)))
        key = (vectors[-1] @ weights["scorer"] + weights["scorer_bias"][kind]).tanh()
        logits.append(key @ weights["query"][:, 0])
    return torch.stack(logits).softmax(0) @ torch.stack(vectors)


def hetsann(weights, own, heard, _):
    total = 0
    for kind, matrix, others in by_relation(weights, own, heard):
        mine, *messages = (elu(each @ matrix + weights["bias"][kind]) for each in (own, *others))
        total = total + attention(weights["attention"][kind], mine, messages)
    return total


def evolution(weights, own, heard, paths):
    def attended(centre, entries):
        if not entries:
            return torch.zeros(DIM)
        matrix = torch.eye(DIM) + weights["message"]
        phases = [weights["frequency"].exp() * np.log1p(age) for *_, age in entries]
        biases = [torch.cat([at.cos(), at.sin()]) @ weights["time_attention"] for at in phases]
        others = [vector @ matrix for _, vector, _ in entries]
        return elu(attention(weights["attention"], centre @ matrix, others, biases))

    parts = [attended(own, heard)]
    if paths:
        centre, along, summaries = paths
        summaries = summaries - summaries.mean(0)
        summaries = summaries / summaries.square().mean(1, keepdim=True).sqrt()
        kinds = sorted({kind for kind, *_ in along})
        keys = (summaries[[kind - 1 for kind in kinds]] @ weights["path_scorer"] * PATH_PACE).tanh()
        beta = (keys @ weights["path_query"][:, 0] * PATH_PACE).softmax(0)
        each = [attended(centre, [entry for entry in along if entry[0] == kind]) for kind in kinds]
        parts.append(beta @ torch.stack(each) if each else torch.zeros(DIM))
    matrix = weights["output"] + torch.eye(DIM).repeat(len(parts), 1)
    return own + elu(torch.cat(parts) @ matrix + weights["output_bias"])


FORMULAS = {"evolution": evolution, "ie-hgcn": ie_hgcn, "hetsann": hetsann}


@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("name", ENCODERS)
def test_the_layers_match_their_formula_and_so_does_every_weights_gradient(name, layers):
    case = Case(name, layers)
    fast = case.layers[-1].vectors
    slow = torch.stack([case.literal(FORMULAS[name], row) for row in range(len(fast))])
    assert_close(fast, slow, atol=1e-4, rtol=1e-4)
    found, expected = (torch.autograd.grad(h.sin().sum(), case.values)[0] for h in (fast, slow))
    assert_close(found, expected, atol=2e-3, rtol=2e-3)
    assert [key for key, part in case.encoder.weights.named(found).items() if not part.any()] == []


def test_a_paths_importance_is_the_product_of_weights_along_its_routes():
    case = Case("ie-hgcn", 2)
    shares = [layer.shares.numpy() for layer in case.layers]
    (lower, upper), expected = (edges.links for edges in case.batch.layers), {}
    for first, node, weight in zip(upper.kind, upper.source, shares[1], strict=True):
        for link in np.flatnonzero(lower.centre == node):
            path = tuple(int(kind) - 1 for kind in (first, lower.kind[link]) if kind != SELF)
            expected[path] = expected.get(path, 0) + weight * shares[0][link]
    assert sum(expected.values()) == pytest.approx(len(case.around.centre), rel=1e-4)
    importance = Importance()
    importance.add(*routes_of(case.batch, shares), len(case.around.centre))
    del expected[()]
    assert importance.by_path() == pytest.approx(expected, rel=1e-4)


def test_a_summary_moves_to_its_paths_pairs_and_one_with_none_stays():
    case = Case("evolution", 1)
    expected = case.encoder.summaries.clone()
    for path in range(PATHS):
        pairs = [
            torch.cat([case.inputs[centre], vector])
            for row, centre in enumerate(case.around.centre)
            for kind, vector, _ in case.heard(row, range(case.far_stop, case.reach.width))
            if kind == 1 + path
        ]
        expected[path].lerp_(torch.stack(pairs).mean(0), len(pairs) / (len(pairs) + SUMMARY_MEMORY))
    case.encoder.observe(case.inputs[case.batch.slots], case.batch)
    assert_close(case.encoder.summaries, expected)


def test_the_timeline_stays_bounded_and_even():
    timeline = Timeline()
    for time in range(10 * MOST_MOMENTS):
        timeline.add(time, np.ones(1, np.float32))
    times, _ = timeline.moments
    assert MOST_MOMENTS // 2 <= len(times) <= MOST_MOMENTS
    assert (times[0], len(set(np.diff(times)))) == (0, 1)
