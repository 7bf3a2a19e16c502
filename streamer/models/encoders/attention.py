"""What the encoders share: W_r h for each edge, and attention within each group of edges."""

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from streamer.models.encoders.batch import BLOCK, Edges

SLOPE = 0.2
BASES = 8


def sums(values: Tensor, group: Tensor, groups: int) -> Tensor:
    """[rows, width] to [groups, width]."""
    index = group[:, None].expand_as(values)
    return values.new_zeros(groups, values.shape[1]).scatter_add_(0, index, values)


def softmax_within(logits: Tensor, group: Tensor, groups: int) -> Tensor:
    """Each column of [rows, width] sums to 1 over the rows of each group."""
    index = group[:, None].expand_as(logits)
    largest = logits.new_zeros(groups, logits.shape[1])
    largest.scatter_reduce_(0, index, logits.detach(), "amax", include_self=False)
    mass = (logits - largest.gather(0, index)).exp()
    return mass / sums(mass, group, groups).gather(0, index)


def of_kinds(table: Tensor, kinds: Tensor) -> Tensor:
    """A kind with no weights yet takes the last row, of zeros."""
    return table.index_select(0, kinds.clamp(max=len(table) - 1))


def relation_messages(bases: Tensor, mix: Tensor, below: Tensor, edges: Edges) -> Tensor:
    """W_r h for each row, as [blocks, BLOCK, dim].

    W_r = I + Σ_b c_rb B_b, where c_r is `mix[r]` plus 1 for base r mod BASES. So the first few
    relations have a matrix each, and any further one costs only its c.
    """
    dim = below.shape[1]
    first = torch.eye(BASES, dtype=mix.dtype, device=mix.device)[edges.block_kind % BASES]
    identity = torch.eye(dim, dtype=mix.dtype, device=mix.device).flatten()
    matrices = torch.addmm(identity, of_kinds(mix, edges.block_kind) + first, bases.flatten(1))
    rows = below.index_select(0, edges.source).view(len(matrices), BLOCK, dim)
    return rows @ matrices.view(len(matrices), dim, dim)


def attend(
    messages: Tensor, a: Tensor, edges: Edges, heads: int, bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Σ_n α_n m_n for each group, [G, dim], and α [P, heads]. Each head has a slice of the vector.

    α = softmax_n LeakyReLU(aᵀ[m_v ‖ m_n] + bias_n). `messages` are [blocks, BLOCK, dim], `a` is
    [blocks or 1, 2 · dim], and `bias` [P, heads].
    """
    rows, dim, groups = len(edges.group), messages.shape[2], len(edges.group_own)
    slices = torch.eye(heads, dtype=a.dtype, device=a.device).repeat_interleave(dim // heads, 0)
    by_head = a.view(len(a), 2, dim).transpose(1, 2)[:, :, :, None] * slices[:, None]
    as_own, as_other = (messages @ by_head.flatten(2)).view(rows, 2, heads).unbind(1)
    own_rows = torch.nn.functional.pad(edges.group_own, (0, 1)).index_select(0, edges.group)
    logits = as_own.gather(0, own_rows[:, None].expand(rows, heads)) + as_other
    logits = leaky_relu(logits if bias is None else logits + bias, SLOPE)
    alpha = softmax_within(logits, edges.group, groups + 1)
    weighted = messages.view(rows, heads, dim // heads) * alpha[:, :, None]
    return sums(weighted.view(rows, dim), edges.group, groups + 1)[:groups], alpha


def link_shares(alpha: Tensor, of_group: Tensor, edges: Edges) -> Tensor:
    """[E]: a link's α, averaged over the heads, times the weight [G] of its group."""
    groups = edges.group.index_select(0, edges.place)
    each = alpha.detach().mean(1).index_select(0, edges.place)
    return each * of_group.detach().index_select(0, groups)
