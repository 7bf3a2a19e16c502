import numpy as np

BUY = {"src_type": "user", "relation": "buy", "dst_type": "item"}


def buyers(events, count):
    """The latest distinct ones."""
    rows = reversed(events.to_pylist())
    return list(dict.fromkeys(row["src"] for row in rows if row["relation"] == "buy"))[:count]


def exhaustive(streamer, user):
    """Every item with its score, best first."""
    items = streamer.embeddings("item")["id"].to_pylist()
    scores = streamer.score([BUY | {"src": user, "dst": item} for item in items])
    return {items[row]: float(scores[row]) for row in np.argsort(-scores, kind="stable")}


def ids(nodes):
    return [node["id"] for node in nodes]
