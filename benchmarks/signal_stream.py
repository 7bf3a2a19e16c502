"""A generated stream in which one of two meta-paths tells what a visitor will buy.

Each visitor follows an advert and opens a mail. Both are made for that visitor alone, and each
names a topic, so only the second hop says anything. One of the topics is that of the purchase.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

TOPICS, ITEMS_PER_TOPIC = 8, 4
HOPS = {"advert": ("follow", "advertise"), "mail": ("open", "mention")}
METAPATHS = list(HOPS.values())
# As explanations spell them.
PATH_NAMES = {via: f"visitor {one} {via} {two} topic" for via, (one, two) in HOPS.items()}
COLUMNS = "src_type", "src", "relation", "dst_type", "dst"


def signal_stream(carriers: Sequence[str], visitors_each: int, seed: int) -> pa.Table:
    """`carriers` names, for each stretch of the stream, the key of HOPS that has the signal."""
    draws, rows = np.random.default_rng(seed), []
    for visitor, carrier in enumerate(np.repeat(carriers, visitors_each)):
        topics = {
            via: int(draws.integers(TOPICS)) for via in draws.permutation(list(HOPS)).tolist()
        }
        for via, topic in topics.items():
            first, second = HOPS[via]
            rows.append((via, visitor, second, "topic", f"{via} {topic}"))
            rows.append(("visitor", visitor, first, via, visitor))
        item = topics[carrier] * ITEMS_PER_TOPIC + draws.integers(ITEMS_PER_TOPIC)
        rows.append(("visitor", visitor, "buy", "item", item))
    columns = ([str(cell) for cell in column] for column in zip(*rows, strict=True))
    return pa.table({"timestamp": np.arange(len(rows)), **dict(zip(COLUMNS, columns, strict=True))})
