"""The `sandwich-stan` command. Commands import what they need when they run, so `--help` is instant."""

import gc
import signal
import sys
import warnings
from typing import Any

import click

from sandwich_stan import __version__
from sandwich_stan.cli import fitting, saved, setup
from sandwich_stan.cli.messages import say, warn
from sandwich_stan.errors import SandwichError, SandwichWarning

_INTERRUPTED = 130
_OBJECTS_A_COLLECTION = 50_000


class _Commands(click.Group):
    """Turns warnings into plain lines, and errors into a message and an exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        warn.cache_clear()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("always", SandwichWarning)
                warnings.showwarning = lambda message, *_, **__: warn(str(message))
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            say("Interrupted.")
            ctx.exit(_INTERRUPTED)
        except Exception as error:
            if ctx.params["traceback"]:
                raise
            say(f"Error: {_describe(error)}")
            ctx.exit(1)


def _describe(error: Exception) -> str:
    if isinstance(error, (SandwichError, OSError)):
        return str(error)
    if isinstance(error, MemoryError):
        return "Out of memory. Use fewer rows or draws, or a larger machine."
    return (
        f"{type(error).__name__}: {error}\nThis is a fault in sandwich-stan. "
        "`sandwich-stan --traceback ...` shows where it happened."
    )


@click.group(
    cls=_Commands,
    commands=[*fitting.COMMANDS, *saved.COMMANDS, *setup.COMMANDS],
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 110,
        "token_normalize_func": lambda token: token.replace("_", "-"),  # --iter_sampling, as Python spells it
    },
)
@click.version_option(__version__, prog_name="sandwich-stan")
@click.option("--traceback", is_flag=True, help="Show Python's traceback on an error.")
def commands(traceback: bool) -> None:
    """Intervals for Stan models that hold their level when the model is wrong.

    Start with `sandwich-stan demo`. Tables go to standard output; progress and warnings to standard error.
    """


def main() -> None:
    # A scheduler's or `timeout`'s signal should tidy up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Imports make most of this process's objects, and none of those is garbage. So collect less often, and
    # spare them the last collection, at exit.
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    try:
        commands(sys.argv[1:], prog_name="sandwich-stan")
    finally:
        gc.freeze()
