"""Applies the mapping's rules to columns of records. With no mapping, there is one rule."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamer.edge_rules import MAX_WEIGHT
from streamer.events import EventBatch
from streamer.sources.cells import TEXT, Flaws, flawed
from streamer.sources.columns import missing_field
from streamer.sources.erasures import erasures_of, map_erasures
from streamer.sources.fields import Fields
from streamer.sources.rulebook import Rule, Rulebook
from streamer.sources.scopes import MAX_EDGES, TOO_MANY_EDGES
from streamer.sources.values import LEAST_WEIGHT, repeated

NAMES = ("src_type", "src", "relation", "dst_type", "dst")
_UNHEEDED_OP = (
    "the record's op is remove or erase, but no rule of mapping.edges reads it; give the rule "
    'op = { field = "op" }, or name op in a `where` or `unless`'
)
_NO_EDGES = erasures_of(repeated(None, 0), repeated(None, 0), np.empty(0, np.int64))


class Mapped(NamedTuple):
    # Rule by rule, then the erasures. Each has its record's row as its place, and as yet no time
    # or event id.
    edges: EventBatch
    reasons: Flaws  # by record; such a record's edges are not valid
    skipped: NDArray[np.int64]  # for each record, the edges that lack an id
    edges_by_rule: list[int]


def map_edges(
    root: Fields, records: NDArray[np.bool_], book: Rulebook, *, are_old_rows: bool = False
) -> Mapped:
    """The edges and erasures of the chosen `records`."""
    parts: list[EventBatch] = []
    reasons: Flaws = {}
    skipped = np.zeros(len(records), np.int64)
    may_erase = False
    for rule in book.rules:
        if rule.declared.op == "erase":
            parts.append(_NO_EDGES)
            may_erase = True
            continue
        fields = root.within(rule.arrays)
        scope = fields.scope
        chosen = records[scope.record]
        if rule.where or rule.unless:
            chosen &= fields.pass_filters(rule)
        edges, is_blank, flaws = _edges(fields, rule, book)
        if ops := fields.ops(rule.fields.get("op", ())):
            chosen &= ~ops.is_erasure
            may_erase = True
            if is_blank is not None and not book.is_mapped:
                reasons |= _neither_edges_nor_erasures(fields, chosen & is_blank, rule, ops.flaws)
        if is_blank is not None:
            skipped += np.bincount(scope.record[chosen & is_blank], minlength=len(records))
            chosen &= ~is_blank
        for row, reason in flaws.items():
            if chosen[row]:
                reasons.setdefault(int(scope.record[row]), reason)
        if len(scope.crowded):
            applies = records & root.match([c for c in rule.where if not c[0].arrays])
            crowded = scope.crowded[applies[scope.crowded]]
            reasons |= dict.fromkeys(crowded.tolist(), TOO_MANY_EDGES)
        kept = chosen.nonzero()[0]
        parts.append(edges if len(kept) == len(edges) else edges[kept])
    by_rule = list(map(len, parts))
    if may_erase and (erasures := map_erasures(root, records, book, are_old_rows=are_old_rows)):
        parts.append(erasures.events)
        reasons, by_rule = erasures.reasons | reasons, np.add(by_rule, erasures.by_rule).tolist()
    edges = parts[0] if len(parts) == 1 else EventBatch.joined(parts)
    if len(edges) > MAX_EDGES:
        crowded = np.flatnonzero(np.bincount(edges.place) > MAX_EDGES)
        reasons |= dict.fromkeys(crowded.tolist(), TOO_MANY_EDGES)
    if book.unread_op and not are_old_rows:
        reasons = _unheeded_ops(root, records, edges, book) | reasons
    return Mapped(_weighted(edges, book.weights), reasons, skipped, by_rule)


def _unheeded_ops(
    root: Fields, records: NDArray[np.bool_], edges: EventBatch, book: Rulebook
) -> Flaws:
    """Where no rule reads a record's own `op`, it must not be learned as its opposite, or lost."""
    if (ops := root.ops(book.unread_op)) is None:
        return {}
    adds, removes, erases = (
        np.bincount(edges.place[rows], minlength=len(records)) > 0
        for rows in (~edges.is_removal, edges.is_removal, edges.is_erasure)
    )
    is_unheeded = (ops.is_erasure & ~erases) | (ops.is_removal & adds & ~removes)
    return flawed(records & is_unheeded, _UNHEEDED_OP)


def _neither_edges_nor_erasures(
    fields: Fields, is_skipped: NDArray[np.bool_], rule: Rule, op_flaws: Flaws
) -> Flaws:
    """An erasure may lack `dst`, so neither a misspelt one nor a missing column must be skipped."""
    if (sources := fields.names(rule.fields["src"], are_ids=True)) is None:
        return {}
    if sources.is_blank is not None:
        is_skipped = is_skipped & ~sources.is_blank
    has_dst = fields.names(rule.fields["dst"], are_ids=True) is not None
    misspelt = {row: why for row, why in op_flaws.items() if is_skipped[row]}
    return misspelt if has_dst else flawed(is_skipped, missing_field("dst")) | misspelt


def _edges(
    fields: Fields, rule: Rule, book: Rulebook
) -> tuple[EventBatch, NDArray[np.bool_] | None, Flaws]:
    """An edge for every row, which of them lack a part, and the first flaw of each."""
    count, declared = len(fields.scope), rule.declared
    texts: dict[str, pa.Array] = {}
    blanks: list[NDArray[np.bool_]] = []
    flaws: Flaws = {}
    for name in NAMES:
        if name not in rule.fields:
            texts[name] = repeated(getattr(declared, name), count)
            continue
        default = book.defaults.get(name)
        names = fields.names(rule.fields[name], are_ids=name in ("src", "dst"))
        texts[name] = repeated(default, count) if names is None else names.text
        is_blank = np.ones(count, np.bool_) if names is None else names.is_blank
        if is_blank is not None and default is None:
            blanks.append(is_blank)
        elif is_blank is not None and names is not None:
            texts[name] = pc.if_else(is_blank, pa.scalar(default, TEXT), names.text)
        flaws = (names.flaws if names else {}) | flaws
    constant = declared.weight if isinstance(declared.weight, float) else 1
    weight, weight_flaws = fields.read(rule.fields.get("weight", ()), fields.weights) or (
        np.full(count, max(constant, LEAST_WEIGHT), np.float32),
        {},
    )
    is_removal, _, op_flaws = fields.ops(rule.fields.get("op", ())) or (
        np.full(count, declared.op == "remove"),
        None,
        {},
    )
    edges = EventBatch(
        time=np.zeros(count, np.int64),
        weight=weight,
        place=fields.scope.record,
        is_removal=is_removal,
        is_single=np.zeros(count, np.bool_),
        is_erasure=np.zeros(count, np.bool_),
        starts_record=np.ones(count, np.bool_),
        event_id=repeated(None, count),
        row_key=np.zeros(count, np.int64),
        **texts,
    )
    return edges, np.any(blanks, axis=0) if blanks else None, weight_flaws | flaws | op_flaws


def _weighted(edges: EventBatch, weights: dict[str, float]) -> EventBatch:
    if not weights:
        return edges
    index = pc.index_in(edges.relation, pa.array(list(weights), TEXT)).fill_null(len(weights))
    products = edges.weight * np.array([*weights.values(), 1.0])[index.to_numpy()]
    return replace(edges, weight=products.clip(LEAST_WEIGHT, MAX_WEIGHT).astype(np.float32))
