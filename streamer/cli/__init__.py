"""The command line. Commands import the engine only when they run, so that help is instant."""

import atexit
import os
import sys
from contextlib import suppress
from typing import Any

import click

from streamer.cli.backup import backup, restore, verify
from streamer.cli.check import check
from streamer.cli.demo import demo
from streamer.cli.drop_relation import drop_relation
from streamer.cli.erase import erase
from streamer.cli.evaluate import evaluate
from streamer.cli.generate import generate
from streamer.cli.produce import produce
from streamer.cli.queries import embedding, explain, recommend, score, similar
from streamer.cli.run import run
from streamer.cli.state import export, status
from streamer.errors import StreamerError
from streamer.service.logs import log_to_stderr, printable


class Commands(click.Group):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """As the program. It ends without taking torch's modules apart, which takes 0.3 s."""
        try:
            return super().__call__(*arguments, **options)
        except SystemExit as ending:
            if isinstance(ending.code, int):
                atexit.register(_exit_at_once, ending.code)
            raise

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except StreamerError as error:
            raise click.ClickException(printable(error)) from error


def _exit_at_once(code: int) -> None:
    atexit.unregister(_exit_at_once)
    atexit._run_exitfuncs()
    for stream in filter(None, [sys.stdout, sys.stderr]):
        with suppress(OSError):  # Its reader has gone. Commands flush what they print themselves.
            stream.flush()
    os._exit(code)


OTHERS = drop_relation, backup, restore, verify, embedding, similar, recommend, score, explain


@click.group(
    cls=Commands,
    commands=[demo, check, run, export, status, erase, evaluate, generate, produce, *OTHERS],
)
@click.version_option(package_name="streamer")
def main() -> None:
    """Keep node embeddings fresh on a stream of timestamped, typed edges."""
    log_to_stderr()
    # Left alone, each numeric library starts a thread per core of the host, whatever the
    # container's CPU quota. The `threads` setting gives torch its own count.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
