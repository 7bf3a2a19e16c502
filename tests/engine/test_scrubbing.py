import csv
import io
import json

import pytest

from streamer.engine.scrubbing import ERASED, scrubbed
from streamer.events import Reject
from streamer.sources.showing import shown

IDS = [
    "7f3c9a1e-55b2-4d0e-9c1a-0b6e2f8d4a77",
    'Zoë "Z" O\'Neil/\\north\t😀\n@example.org',
    "Ünal",
    'a"b',
]


def in_csv(text):
    file = io.StringIO()
    csv.writer(file).writerow(["never", text, "x"])
    return file.getvalue()


def in_json(text):
    return json.dumps({"src": text})


FORMS = {
    "raw": lambda text: f"never,{text},x".encode(),
    "csv": lambda text: in_csv(text).encode(),
    "json": in_json,
    "json as utf-8": lambda text: json.dumps([text], ensure_ascii=False).replace("/", "\\/"),
    "json in json": lambda text: in_json(in_json(text)),
    "json in csv": lambda text: in_csv(in_json(text)),
    "dict": lambda text: {"src": text},
    "dict of bytes": lambda text: {"src": text.encode()},
}


def is_scrubbed(record, id, reason="the record is malformed"):
    [reject] = scrubbed([Reject("events.csv line 4", reason, record)], [id])
    assert reject.place == "events.csv line 4"
    return reject.record == ERASED


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("id", IDS)
def test_an_id_is_found_however_it_is_escaped(id, form):
    record = shown(FORMS[form](id))
    assert [is_scrubbed(record, other) for other in IDS] == [other == id for other in IDS]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("id", IDS[:2])
def test_an_id_is_found_wherever_the_text_was_cut(id, form):
    record = shown(FORMS[form](id))
    for limit in range(55 if "json" in form else 35, len(record)):
        assert is_scrubbed(shown(record, limit), id), limit
        assert is_scrubbed(record[:limit], id), limit


def test_the_end_of_an_id_is_found_after_a_cut():
    record = shown({"note": "x" * 200 + IDS[0] + "y" * 25})
    assert IDS[0][:8] not in record
    assert is_scrubbed(record, IDS[0])


@pytest.mark.parametrize("record", ["never,4,ann", '{"src":4}', "{'src': b'4'}", "1;4.0;ann"])
def test_a_short_id_is_found_as_a_whole_value(record):
    assert is_scrubbed(record, "4")


@pytest.mark.parametrize("record", ["14,44,u4", "4/5/2024 10:4,a,b,0.4", "2024-01-04,a4...", ""])
def test_a_short_id_leaves_other_rejects_alone(record):
    assert not is_scrubbed(record, "4", "the record has 4 fields, where the header has 3")


def test_ids_that_only_start_alike_are_told_apart():
    assert not is_scrubbed("never,customer-000017,x", "customer-000018")


def test_a_reason_loses_its_value_and_a_place_its_name():
    rejects = [
        Reject("a.csv line 2", f'timestamp "{IDS[0][:20]}..." is not a date', "..."),
        Reject(f"{IDS[0]}.csv line 2", "the record has 4 fields", "1,2,3,4"),
    ]
    assert scrubbed(rejects, IDS) == [
        Reject("a.csv line 2", f"timestamp {ERASED} is not a date", ERASED),
        Reject(ERASED, "the record has 4 fields", ERASED),
    ]
