"""The peer: TGN (Rossi et al., 2020) from PyG's modules at its usual settings, all in memory."""

import time
from collections.abc import Sequence
from importlib import import_module

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.speed_stream import RELATION_SHARES, SpeedStream

# PyG 2.8 calls `torch.jit.script`, gone from recent torch, to load modules that TGN never uses.
vars(torch.jit).setdefault("script", lambda definition: definition)
pyg = import_module("torch_geometric.nn")
pyg_tgn = import_module("torch_geometric.nn.models.tgn")

DIM = 100
HEADS = 2
NEIGHBOURS = 10
BATCH = 200
FILL_EVENTS = 200_000
WARM_UP_BATCHES = 5
TIMED_BATCHES = 100


class Tgn(nn.Module):
    """Trains on a stream in order, a batch at a time. An event's message is its relation."""

    def __init__(self, stream: SpeedStream, device: str) -> None:
        super().__init__()
        # Only the nodes that occur get a row: users first, then items.
        users, source = np.unique(stream.user, return_inverse=True)
        items, target = np.unique(stream.item, return_inverse=True)
        self.first_item, self.nodes = len(users), len(users) + len(items)
        self.source = torch.from_numpy(source).to(device)
        self.target = torch.from_numpy(target).to(device) + self.first_item
        self.time = torch.arange(len(source), device=device)
        width = len(RELATION_SHARES)
        self.message = torch.eye(width)[torch.from_numpy(stream.relation)].to(device)
        self.position = 0

        self.neighbours = pyg_tgn.LastNeighborLoader(self.nodes, size=NEIGHBOURS, device=device)
        self.local_row = torch.empty(self.nodes, dtype=torch.long, device=device)
        self.memory = pyg.TGNMemory(
            self.nodes,
            width,
            DIM,
            DIM,
            pyg_tgn.IdentityMessage(width, DIM, DIM),
            pyg_tgn.LastAggregator(),
        )
        self.attention = pyg.TransformerConv(
            DIM, DIM // HEADS, heads=HEADS, dropout=0.1, edge_dim=DIM + width
        )
        self.project_source = nn.Linear(DIM, DIM)
        self.project_target = nn.Linear(DIM, DIM)
        self.readout = nn.Linear(DIM, 1)
        self.to(device)
        self.memory.reset_state()  # its store of messages does not move with the module
        self.optimiser = torch.optim.Adam(self.parameters(), lr=1e-4)

    def fill_neighbours(self, events: int) -> None:
        for _ in range(events // BATCH):
            batch = self._next_batch()
            self.neighbours.insert(self.source[batch], self.target[batch])

    def learn(self, batches: int) -> None:
        for _ in range(batches):
            batch = self._next_batch()
            source, target = self.source[batch], self.target[batch]
            negative = torch.randint(self.first_item, self.nodes, (BATCH,), device=source.device)
            vectors = self._embed(torch.cat([source, target, negative])).view(3, BATCH, DIM)
            hidden = self.project_source(vectors[0]) + self.project_target(vectors[1:])
            true_score, false_score = self.readout(hidden.relu())
            loss = (
                nn.functional.softplus(-true_score) + nn.functional.softplus(false_score)
            ).mean()

            self.memory.update_state(source, target, self.time[batch], self.message[batch])
            self.neighbours.insert(source, target)
            self.optimiser.zero_grad()
            torch.autograd.backward(loss)
            self.optimiser.step()
            self.memory.detach()
        loss.item()  # waits for a GPU to finish

    def _next_batch(self) -> slice:
        self.position += BATCH
        return slice(self.position - BATCH, self.position)

    def _embed(self, nodes: Tensor) -> Tensor:
        involved, edges, events = self.neighbours(torch.unique(nodes))
        self.local_row[involved] = torch.arange(len(involved), device=nodes.device)
        states, last_update = self.memory(involved)
        ages = (last_update[edges[0]] - self.time[events]).float()
        features = torch.cat([self.memory.time_enc(ages), self.message[events]], dim=1)
        vectors: Tensor = self.attention(states, edges, features)
        return vectors[self.local_row[nodes]]


def events_needed(thread_counts: Sequence[int]) -> int:
    return FILL_EVENTS + len(thread_counts) * (WARM_UP_BATCHES + TIMED_BATCHES) * BATCH


def events_per_second(
    stream: SpeedStream, thread_counts: Sequence[int], device: str = "cpu"
) -> dict[int, float]:
    """The training speed at each thread count. Building and filling the model are not timed."""
    torch.manual_seed(0)
    model = Tgn(stream, device)
    model.fill_neighbours(FILL_EVENTS)
    speeds = {}
    for threads in thread_counts:
        torch.set_num_threads(threads)
        model.learn(WARM_UP_BATCHES)
        started = time.perf_counter()
        model.learn(TIMED_BATCHES)
        speeds[threads] = TIMED_BATCHES * BATCH / (time.perf_counter() - started)
    return speeds
