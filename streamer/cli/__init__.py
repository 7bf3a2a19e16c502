"""The command line. Commands import the engine only when they run, so that help is instant."""

import logging
import sys
from typing import Any

import click

from streamer.cli.demo import demo
from streamer.cli.evaluate import evaluate
from streamer.cli.generate import generate
from streamer.cli.run import run
from streamer.cli.state import export, status
from streamer.errors import StreamerError


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except StreamerError as error:
            raise click.ClickException(str(error)) from error


class ToCurrentStderr(logging.Handler):
    """A progress bar replaces `sys.stderr` while it is shown, to keep lines above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)


@click.group(cls=Commands, commands=[demo, run, export, status, evaluate, generate])
@click.version_option(package_name="streamer")
def main() -> None:
    """Keep node embeddings fresh on a stream of timestamped, typed edges."""
    logger = logging.getLogger("streamer")
    logger.handlers = [ToCurrentStderr()]
    logger.setLevel(logging.INFO)
