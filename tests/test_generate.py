import gzip
import io
import itertools
import json

import pandas as pd
import pyarrow as pa
import pytest

from streamer.errors import ExportError, SettingsError
from streamer.generate import SCHEMA, VISITS_PER_BATCH, shop_events, write_events


def frame(*arguments, **options):
    return pa.Table.from_batches(shop_events(*arguments, **options), SCHEMA).to_pandas()


@pytest.fixture(scope="module")
def events():
    return frame(150_000, seed=1)


@pytest.fixture(scope="module")
def views(events):
    views = events[events.relation == "view"]
    return views.assign(category=views.dst.str.split("-").str[0])


def halves(events):
    return events[: len(events) // 2], events[len(events) // 2 :]


def favourites(views):
    """The most viewed category of each of the 200 most active users."""
    active = views[views.src < "user-00200"]
    return active.groupby("src").category.agg(lambda seen: seen.mode()[0])


@pytest.mark.parametrize("count", [0, 1, 2, 3, 17, 1000, VISITS_PER_BATCH, 100_001])
def test_a_stream_has_exactly_its_count_in_order_of_time(count):
    events = frame(count)
    assert len(events) == count
    assert events.timestamp.is_monotonic_increasing
    assert events.timestamp.between(1.7e9, 1.8e9).all()


def test_the_seed_decides_the_stream():
    assert frame(500, seed=3).equals(frame(500, seed=3))
    assert not frame(500, seed=3).equals(frame(500, seed=4))


@pytest.mark.parametrize("items", [None, 10**10])
def test_a_stream_of_billions_comes_in_small_batches(items):
    for batch in itertools.islice(shop_events(10**11, items=items), 3):
        assert 0 < batch.num_rows < 5 * VISITS_PER_BATCH


def test_users_act_on_items_and_items_have_categories(events):
    assert set(zip(events.src_type, events.relation, events.dst_type, strict=True)) == {
        ("user", "view", "item"),
        ("user", "cart", "item"),
        ("user", "buy", "item"),
        ("item", "in_category", "category"),
    }
    assert events.src[events.src_type == "user"].str.fullmatch(r"user-\d{5}").all()


@pytest.mark.parametrize("count", [40, 1000, 150_000])
def test_an_item_is_given_its_category_once_before_anyone_sees_it(count):
    events = frame(count)
    launches = events[events.relation == "in_category"]
    assert launches.src.is_unique
    assert (launches.src.str.extract(r"^([a-z]+)-\d{4}$")[0] == launches.dst).all()
    uses = events[events.dst_type == "item"]
    assert (uses.dst.map(pd.Series(launches.index, launches.src)) < uses.index).all()


def test_the_population_grows_with_the_count_unless_it_is_given(events):
    def population(events):
        return events.groupby("src_type").src.nunique().to_dict()

    assert population(frame(15_000)) == pytest.approx({"user": 300, "item": 150}, rel=0.02)
    assert population(events) == pytest.approx({"user": 3000, "item": 1500}, rel=0.02)
    assert population(frame(5000, users=7, items=1)) == {"user": 7, "item": 1}
    assert population(frame(400, items=10**6))["item"] <= 100


@pytest.mark.parametrize("column", ["src", "dst"])
def test_activity_and_popularity_are_skewed(views, column):
    counts = views[column].value_counts()
    assert counts[: len(counts) // 100].sum() > 0.08 * len(views)


def test_users_keep_to_a_few_categories_and_differ_in_which(views):
    counts = views.groupby(["src", "category"]).size().sort_values(ascending=False)
    assert counts.groupby("src").head(3).sum() > 0.8 * len(views)
    assert favourites(views).nunique() > 20


def test_users_return_to_recent_items(views):
    gaps = views.reset_index().groupby(["src", "dst"])["index"].diff()
    assert (gaps < 3000).mean() > 0.25


@pytest.mark.parametrize(("cause", "effect"), [("view", "cart"), ("cart", "buy")])
def test_a_purchase_follows_a_cart_and_a_cart_a_view(events, cause, effect):
    def so_far(relation):
        return (events.relation == relation).groupby([events.src, events.dst]).cumsum()

    assert (so_far(effect) <= so_far(cause)).all()
    assert 0.1 < (events.relation == effect).sum() / (events.relation == cause).sum() < 0.5


def test_some_tastes_drift(views):
    early, late = map(favourites, halves(views))
    assert 0.1 < (early != late).mean() < 0.4


def test_popularity_drifts(views):
    early, late = (set(half.dst.value_counts().index[:100]) for half in halves(views))
    assert 20 < len(early & late) < 80


@pytest.mark.parametrize("options", [{"count": -1}, {"seed": -1}, {"users": 0}, {"items": 2**63}])
def test_a_number_out_of_range_is_refused_before_any_event_is_asked_for(options):
    with pytest.raises(SettingsError, match=next(iter(options))):
        shop_events(**{"count": 10} | options)


READERS = {
    "csv": pd.read_csv,
    "JSONL": lambda file: pd.DataFrame(map(json.loads, file)),
    "parquet": pd.read_parquet,
}


@pytest.mark.parametrize("compression", ["", ".gz"])
@pytest.mark.parametrize("suffix", READERS)
def test_the_name_of_a_file_gives_its_format(tmp_path, suffix, compression):
    out = tmp_path / f"events.{suffix}{compression}"
    (batch,) = shop_events(50)
    write_events([batch[:20], batch[20:]], out)
    data = gzip.decompress(out.read_bytes()) if compression else out.read_bytes()
    assert READERS[suffix](io.BytesIO(data)).to_dict("records") == batch.to_pylist()


def test_with_no_file_csv_goes_to_standard_output(capsysbinary):
    write_events(shop_events(50), None)
    assert pd.read_csv(io.BytesIO(capsysbinary.readouterr().out)).equals(frame(50))


def test_a_name_with_no_known_format_is_refused_and_its_file_kept(tmp_path):
    (tmp_path / "notes.txt").write_text("kept")
    with pytest.raises(SettingsError, match=r"\.csv, \.jsonl"):
        write_events(shop_events(5), tmp_path / "notes.txt")
    assert (tmp_path / "notes.txt").read_text() == "kept"


def test_a_file_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(ExportError, match=r"events\.csv: cannot write"):
        write_events(shop_events(5), tmp_path / "missing" / "events.csv")
