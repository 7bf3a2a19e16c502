"""What the node records of a source hold, by type, for a dry run."""

from collections import Counter, defaultdict
from typing import Any

import pyarrow.compute as pc

from streamer.events import NodeBatch

_SIZES_SHOWN = 5


class NodeCensus:
    def __init__(self) -> None:
        # By type. A size of 0 stands for no features, and None for no label.
        self._sizes: dict[str, Counter[int]] = defaultdict(Counter)
        self._labels: dict[str, Counter[str | None]] = defaultdict(Counter)

    def add(self, nodes: NodeBatch) -> None:
        for node in described(nodes):
            self._sizes[node["type"]][node["features"]] += 1
            self._labels[node["type"]][node["label"]] += 1

    def report(self) -> list[dict[str, Any]]:
        """As JSON values, with the commonest sizes of features first."""
        return [
            {
                "type": name,
                "records": sizes.total(),
                "features": [
                    {"size": size, "records": count} for size, count in sizes.most_common() if size
                ][:_SIZES_SHOWN],
                "labelled": sizes.total() - self._labels[name][None],
                "labels": len(self._labels[name].keys() - {None}),
            }
            for name, sizes in self._sizes.items()
        ]


def described(nodes: NodeBatch) -> list[dict[str, Any]]:
    """As JSON values, with the number of features in place of them."""
    sizes = pc.list_value_length(nodes.features).fill_null(0)
    rows = zip(
        *(each.to_pylist() for each in (nodes.type, nodes.id, sizes, nodes.label)), strict=True
    )
    return [dict(zip(("type", "id", "features", "label"), row, strict=True)) for row in rows]
