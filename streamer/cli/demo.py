"""`streamer demo`: learn a generated shop, and show what came of it."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamer.cli.display import print_table, progress_bar
from streamer.cli.options import FOLDER

if TYPE_CHECKING:
    import pyarrow as pa

    from streamer.engine.streamer import Streamer

EVENTS = 100_000
EVENTS_PER_CALL = 10_000
ROWS_SHOWN = 5


@click.command()
@click.option(
    "--out", type=FOLDER, default="demo-output", show_default=True, help="For the export."
)
def demo(out: Path) -> None:
    """Learn a generated shop, then show neighbours, a prediction and the export."""
    click.echo(f"Learning {EVENTS:,} generated shop events. The first run also compiles kernels.")
    import pyarrow as pa

    from streamer.engine.streamer import Streamer
    from streamer.generate import shop_events
    from streamer.snapshots.export import export

    events = pa.Table.from_batches(shop_events(EVENTS))
    with Streamer() as engine:
        with progress_bar("Learning") as show:
            for start in range(0, EVENTS, EVENTS_PER_CALL):
                engine.learn(events[start : start + EVENTS_PER_CALL])
                show(start + EVENTS_PER_CALL, EVENTS)
            engine.rehearse()
        items = engine.embeddings("item")
        _show_neighbours(items)
        _show_prediction(engine, events, items["id"].to_pylist())
        export(engine, out)
        _show_export(out / "latest" / "embeddings.parquet")


def _show_neighbours(items: "pa.Table") -> None:
    import numpy as np

    vectors = np.stack(items["vector"].to_numpy(zero_copy_only=False))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    popular = int(items["events"].to_numpy().argmax())
    similarity = vectors @ vectors[popular]
    click.echo(f"\nThe items nearest to {items['id'][popular]}, the most popular:")
    nearest = [row for row in np.argsort(-similarity) if row != popular][:ROWS_SHOWN]
    print_table(
        ("Item", "Cosine"), [(items["id"][row], f"{similarity[row]:.3f}") for row in nearest]
    )


def _show_prediction(engine: "Streamer", events: "pa.Table", items: list[str]) -> None:
    import pyarrow.compute as pc

    user = events.filter(pc.field("relation") == "cart")["src"][-1].as_py()
    past = events.filter(pc.field("src") == user).to_pylist()
    click.echo(f"\nWhat {user} did last:")
    print_table(("Did", "Item"), [(each["relation"], each["dst"]) for each in past[-ROWS_SHOWN:]])
    purchase = {"src_type": "user", "src": user, "relation": "buy", "dst_type": "item"}
    scores = engine.score([purchase | {"dst": item} for item in items])
    click.echo(f"\nWhat {user} is most likely to buy, of {len(items):,} items:")
    best = (-scores).argsort()[:ROWS_SHOWN]
    print_table(("Item", "Log-intensity"), [(items[row], f"{scores[row]:.2f}") for row in best])


def _show_export(path: Path) -> None:
    import pyarrow.parquet as pq

    table = pq.read_table(path)
    click.echo(f"\n{path} has {table.num_rows:,} rows:")
    rows = table.slice(0, ROWS_SHOWN).to_pylist()
    for row in rows:
        row["vector"] = "[{:.3f}, {:.3f}, ...]".format(*row["vector"])
    print_table(table.column_names, [list(row.values()) for row in rows])
