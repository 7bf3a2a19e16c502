"""Options that several commands share."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from streamer.config import gather

Command = Callable[..., None]

FOLDER = click.Path(file_okay=False, path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)

state_option = click.option(
    "--state", type=FOLDER, required=True, help="The folder that keeps what is learned."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def settings_options(command: Command) -> Command:
    """Adds `--config` and `--set`; the command gets them, with the environment's, as `config`."""

    @click.option("--config", "config_file", type=FILE, help="A TOML file of settings.")
    @click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="One setting.")
    @functools.wraps(command)
    def with_config(config_file: Path | None, assignments: tuple[str, ...], **others: Any) -> None:
        command(config=gather(config_file, os.environ, assignments), **others)

    return with_config
