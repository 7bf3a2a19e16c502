"""Nested records that a mapping turns into three edges each, and the same edges as flat ones."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

EDGES_PER_ORDER = 3
GUEST_EVERY = 10
TARGETS = [
    ("buy", "item", "order.items[].sku"),
    ("uses", "device", "context.device.id"),
]
MAPPING = '[mapping]\ntimestamp = "at"\n' + "".join(
    f"""
[[mapping.edges]]
where = {{ event = "purchase" }}
src_type = "user"
src = ["user.id", "anonymous_id"]
relation = "{relation}"
dst_type = "{dst_type}"
dst = "{path}"
"""
    for relation, dst_type, path in TARGETS
)

Record = dict[str, Any]


def nested(events: pa.Table) -> Iterator[Record]:
    """Each three events lend their ids to an order of two items, from one device."""
    times, users, targets = (events[name].to_pylist() for name in ("timestamp", "src", "dst"))
    for row in range(0, len(events) - EDGES_PER_ORDER + 1, EDGES_PER_ORDER):
        device, *skus = targets[row : row + EDGES_PER_ORDER]
        yield {
            "event": "purchase",
            "at": times[row],
            "user": {"id": users[row] if row % GUEST_EVERY else None, "country": "NL"},
            "anonymous_id": users[row],
            "context": {"device": {"id": device, "os": "android"}, "app": "7.2.1"},
            "order": {"items": [{"sku": sku, "quantity": 1, "price": 9.5} for sku in skus]},
        }


def flat(events: pa.Table) -> Iterator[Record]:
    for order in nested(events):
        common = {"timestamp": order["at"], "src_type": "user", "src": order["anonymous_id"]}
        ids = [item["sku"] for item in order["order"]["items"]], [order["context"]["device"]["id"]]
        for (relation, dst_type, _), names in zip(TARGETS, ids, strict=True):
            for name in names:
                yield common | {"relation": relation, "dst_type": dst_type, "dst": name}
