"""The default preset's negatives: targets that an event could have had, and did not."""

from streamer.draws import NEGATIVE, below, draw, scramble
from streamer.examples import BLANK, Examples
from streamer.graph.arena import held
from streamer.graph.layout import MAX_TARGETS, GraphArrays, slot_of
from streamer.graph.versions import node_at
from streamer.kernels import Array, Record, inlined, inner, prefetch

# Of this many negatives, one is a node never seen, and one any node of the type. Otherwise only
# true targets would ever be new to the relation, and the model would learn that new means likely.
LOTS = 10
NEVER_SEEN, ANY_OF_THE_TYPE = 0, 1
MOST_TRIES = 4
SHARE_STEPS = 1024


@inner
def _any_node(graph: GraphArrays, node_type: int, bits: int) -> int:
    """Not one that only a later event of the same delivery has brought into memory."""
    for _ in range(MOST_TRIES):
        bits = scramble(~bits)
        node = node_at(graph, 1 + below(bits, graph.stream[0].met))
        if node.events and node.type == node_type:
            slot = slot_of(graph.slot_index, node.number)
            if slot != BLANK:
                return slot
    return BLANK


@inlined
def _is_idle(lists: Record, bits: int) -> bool:
    is_idle: bool = (bits >> 8) % SHARE_STEPS < lists.idle_share * SHARE_STEPS
    return is_idle


@inlined
def _place_in(targets: Record, bits: int) -> int:
    place: int = targets.start + below(bits, held(targets, MAX_TARGETS))
    return place


@inner
def prefetch_negatives(graph: GraphArrays, relation: int, ahead: int, candidates: int) -> None:
    """For the event this far `ahead`. Lists grow so slowly that it will draw near here."""
    stream, lists = graph.stream[0], graph.relations[relation]
    bits = draw(stream.seed, stream.events + ahead, NEGATIVE)
    for _ in range(1, candidates):
        bits = scramble(bits)
        targets = lists.stand_ins if _is_idle(lists, bits) else lists.targets
        prefetch(graph.arena.words, _place_in(targets, bits), 0)


@inner
def draw_negatives(graph: GraphArrays, relation: int, examples: Examples[Array], row: int) -> None:
    """Fill the row's `candidates[1:]`, mostly from the relation's earlier targets."""
    stream, lists = graph.stream[0], graph.relations[relation]
    candidates, bits = examples.candidates[row], draw(stream.seed, stream.events, NEGATIVE)
    for column in range(1, len(candidates)):
        bits = scramble(bits)
        is_idle = _is_idle(lists, bits)
        targets = lists.stand_ins if is_idle else lists.targets
        slot, lot = BLANK, bits % LOTS if targets.added else NEVER_SEEN
        if lot == ANY_OF_THE_TYPE and not examples.vectors_only[row]:
            slot = _any_node(graph, lists.dst_type, bits)
            examples.stands_in[row, column] = graph.nodes[slot].named_at < stream.idle_before
        if lot != NEVER_SEEN and slot == BLANK:
            number = graph.arena.words[_place_in(targets, bits)]
            slot, examples.stands_in[row, column] = slot_of(graph.slot_index, number), is_idle
        candidates[column] = BLANK if slot == candidates[0] else slot
