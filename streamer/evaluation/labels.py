"""A CSV file of nodes' labels, whose header is read like that of events."""

import csv
import io
from pathlib import Path

import pyarrow as pa

from streamer.edge_rules import DEFAULT_TYPE
from streamer.errors import InputError
from streamer.sources.columns import plain_name
from streamer.sources.csv_header import SEPARATORS

COLUMNS = ["type", "id", "label"]


def read_labels(path: Path) -> pa.Table:
    """`type`, `id` and `label`, with one row for each node that has a label."""
    try:
        with pa.input_stream(path) as file:  # unpacks by the name's ending
            labels = _parsed(file.read().decode("utf-8-sig"), path)
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path}: {error}; give the labels as a CSV file in UTF-8") from None
    columns = [[kind for kind, _ in labels], [name for _, name in labels], list(labels.values())]
    return pa.table(columns, schema=pa.schema(dict.fromkeys(COLUMNS, pa.string())))


def _parsed(text: str, path: Path) -> dict[tuple[str, str], str]:
    header = text.lstrip().partition("\n")[0]
    separator = max(SEPARATORS.rstrip(" "), key=header.count)
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=separator,
        skipinitialspace=f"{separator} " in header,
        strict=True,
    )
    records = (cells for cells in reader if "".join(cells).strip())
    names = [plain_name(name) for name in next(records, [])]
    if names.count("id") != 1 or names.count("label") != 1:
        raise InputError(
            f"{path}: the first line must be a header that names the columns id and label once "
            "each, and type if the events have types"
        )
    labels: dict[tuple[str, str], str] = {}
    for cells in records:
        if len(cells) != len(names):
            raise InputError(
                f"{path} line {reader.line_num}: the record has {len(cells)} fields, where the "
                f"header has {len(names)}; quote a field that holds the separator"
            )
        record = dict(zip(names, cells, strict=True))
        node, label = (record.get("type") or DEFAULT_TYPE, record["id"]), record["label"].strip()
        if label and labels.setdefault(node, label) != label:
            raise InputError(
                f'{path} line {reader.line_num}: {node[0]} "{node[1]}" already has the label '
                f'"{labels[node]}"; give each node one'
            )
    return labels
