import pyarrow as pa
import pyarrow.parquet as pq

from streamer.evaluation.assessment import assess

PRESETS = "hawkes", "thine", "htne"


def table_of(events):
    """From the events of `tests.graph.helpers`."""
    names = "timestamp", "src", "dst", "src_type", "relation", "dst_type"
    rows = [(each.time, each.src, each.dst, *each.relation) for each in events]
    return pa.table(list(zip(*rows, strict=True)), names=names)


def assessed(folder, events, preset="hawkes", **options):
    pq.write_table(events, folder / "events.parquet")
    config = {"device": "cpu", "model.preset": preset, "model.dim": 16}
    return assess(folder / "events.parquet", config, **options)


def evaluated(folder, events, **options):
    return assessed(folder, events, **options).figures


def earlier_in_relation(events, event):
    return [each for each in events if each.time < event.time and each.relation == event.relation]


def targets_of(events, relation):
    return {each.dst for each in events if each.relation == relation}


def two_communities(count=600):
    """Events at one time, and each user's community as a labels file."""
    users = [number % 60 for number in range(count)]
    items = [2 * (number * 7 % 11) + user % 2 for number, user in enumerate(users)]
    constants = {"timestamp": [0] * count, "src_type": ["user"] * count}
    labels = "".join(f"user,{user},{'ab'[user % 2]}\n" for user in range(60))
    return pa.table({**constants, "src": users, "dst": items}), "type,id,label\n" + labels
