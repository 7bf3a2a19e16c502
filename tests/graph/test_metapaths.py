import json
from itertools import pairwise, product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer import SettingsError
from streamer.config import MAX_HOPS, MAX_METAPATHS
from streamer.graph.layout import MAX_RELATIONS
from streamer.graph.metapaths import DERIVED_PER_RELATION
from streamer.graph.schema import UNKNOWN, Relation, Schema
from tests.graph.helpers import Event, batch_of

TYPES, NAMES = st.sampled_from("uic"), st.sampled_from(["a", "b", "c", "d"])
RELATIONS = st.lists(st.builds(Relation, TYPES, NAMES, TYPES), min_size=1, max_size=30, unique=True)
SPELLINGS = st.lists(st.sampled_from(["a", "~a", "b", "~b"]), min_size=2, max_size=3).map(tuple)
VIEW, IN_CATEGORY = Relation("user", "view", "item"), Relation("item", "in", "category")


def schema_of(relations, declared=()):
    schema = Schema(declared, None)
    for relation in relations:
        schema.add(relation)
    return schema


def hops(relations):
    """By channel: the type that it leaves, its spelling, and the type that it reaches."""
    return [
        hop for src, name, dst in relations for hop in ((src, name, dst), (dst, f"~{name}", src))
    ]


def is_connected(path):
    return all(one[2] == other[0] for one, other in pairwise(path))


@given(RELATIONS)
def test_derived_paths_are_few_distinct_and_lead_from_a_source_type_to_a_target_type(relations):
    schema = Schema((), None)
    for relation in relations:
        before = list(schema.paths)
        schema.add(relation)
        assert schema.paths[: len(before)] == before
        assert min(1, MAX_METAPATHS - len(before)) <= len(schema.paths) - len(before)
        assert len(schema.paths) - len(before) <= DERIVED_PER_RELATION
    assert len(set(schema.paths)) == len(schema.paths) <= MAX_METAPATHS
    for channels in schema.paths:
        path = [hops(relations)[channel] for channel in channels]
        assert 2 <= len(path) <= MAX_HOPS
        assert is_connected(path)
        assert (path[0][0], path[-1][2]) in {(src, dst) for src, _, dst in relations}


def test_a_shop_gets_the_paths_of_also_viewed_and_of_same_category():
    assert {("view", "~view", "view"), ("view", "in", "~in")} <= set(
        schema_of([VIEW, IN_CATEGORY]).path_names()
    )


@given(RELATIONS.map(lambda relations: relations[:10]), st.lists(SPELLINGS, min_size=1, max_size=4))
def test_declared_paths_are_exactly_the_connected_ways_to_spell_them(relations, declared):
    by_channel = hops(relations)
    expected = {
        channels
        for names in declared
        for channels in product(
            *([at for at, hop in enumerate(by_channel) if hop[1] == name] for name in names)
        )
        if is_connected([by_channel[channel] for channel in channels])
    }
    schema = schema_of(relations, declared)
    assert set(schema.paths) <= expected
    assert len(set(schema.paths)) == len(schema.paths) == min(len(expected), MAX_METAPATHS)
    assert set(schema.path_names()) <= set(declared)


def test_a_name_that_joins_many_types_gives_a_bounded_number_of_paths():
    relations = [Relation(src, "a", dst) for src, dst in product("stuvwx", repeat=2)]
    assert len(schema_of(relations, [("a",) * MAX_HOPS]).paths) == MAX_METAPATHS


@given(RELATIONS)
def test_a_stored_schema_comes_back_with_the_same_ids(relations):
    schema = schema_of(relations)
    restored = Schema((), json.loads(json.dumps(schema.to_json())))
    for part in "types", "relations", "paths":
        assert getattr(restored, part) == getattr(schema, part)


def reopened(schema, declared):
    return Schema(declared, json.loads(json.dumps(schema.to_json())))


@given(
    RELATIONS.map(lambda relations: relations[:5]),
    st.lists(SPELLINGS, max_size=2),
    SPELLINGS,
)
def test_a_path_declared_later_is_there_at_once_and_moves_no_other(relations, declared, added):
    before = schema_of(relations, declared)
    after = reopened(before, [added, *declared])
    assert after.paths[: len(before.paths)] == before.paths
    assert set(after.paths) == set(before.paths) | set(schema_of(relations, [added]).paths)
    assert len(set(after.paths)) == len(after.paths)
    for relation in range(len(relations)):
        matched = before.matched_paths(relation)
        assert after.matched_paths(relation)[: len(matched)] == matched
    assert reopened(after, [added, *declared]).to_json() == after.to_json()


def test_a_path_declared_later_is_matched_where_there_is_room():
    added = ("in", "~in", "in")
    before = schema_of([VIEW, IN_CATEGORY], [("view", "~view", "view")])
    after = reopened(before, [("view", "~view", "view"), added])
    assert before.matched_paths(1) == []
    assert [tuple(after.spelled(path)) for path in after.matched_paths(1)] == [added]


def test_a_path_for_which_there_is_no_room_is_refused():
    full = schema_of([Relation("u", f"r{number}", "i") for number in range(20)])
    with pytest.raises(SettingsError, match=f"cannot gain r19 > ~r18.*room for {MAX_METAPATHS}"):
        reopened(full, [("r19", "~r18")])
    assert reopened(full, full.path_names()[:1]).paths == full.paths


def test_planning_numbers_relations_by_first_mention_up_to_the_limit_and_adds_none():
    schema = schema_of([Relation("u", "r1", "i")])
    names = [f"r{number}" for number in range(MAX_RELATIONS + 2)]
    ids, new = schema.plan(batch_of([Event(0, "u1", name, "i1") for name in [*names, "r0"]]))
    assert ids.tolist() == [1, 0, *range(2, MAX_RELATIONS), UNKNOWN, UNKNOWN, 1]
    assert [relation.name for relation in new] == ["r0", *names[2:MAX_RELATIONS]]
    assert len(schema.relations) == 1
