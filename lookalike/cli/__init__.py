"""The `lookalike` command. Heavy libraries are imported inside the commands, so that `--help` is fast.

A command function's docstring is its help text, and its positional parameters' names appear in its usage line.
"""

import atexit
import gc
import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from lookalike.cli import (
    collection_commands,
    duplicate_commands,
    evaluation_commands,
    index_commands,
    search_commands,
    server_commands,
)
from lookalike.cli.parsing import StrictCommand
from lookalike_core.errors import LookalikeError
from lookalike_core.paths import escape_control_characters

# By public name, in the order of `--help`.
COMMANDS: dict[str, Callable[..., None]] = {
    "index": index_commands.index_sources,
    "search": search_commands.search_images,
    "duplicates": duplicate_commands.find_duplicates,
    "sql": search_commands.run_sql,
    "encode": search_commands.encode_images,
    "evaluate": evaluation_commands.evaluate_recipe,
    "tune": evaluation_commands.tune_recipe,
    "status": collection_commands.show_status,
    "failures": collection_commands.list_failures,
    "retry": index_commands.retry_failures,
    "cancel": index_commands.cancel_jobs,
    "refit": index_commands.refit_model,
    "freeze": collection_commands.freeze_model,
    "remove": collection_commands.remove_images,
    "drop": collection_commands.drop_collection,
    "reader": collection_commands.grant_read_access,
    "serve": server_commands.serve_http,
    "worker": server_commands.run_foreground_worker,
    "migrate": server_commands.migrate_schema,
    "up": server_commands.start_services,
    "down": server_commands.stop_services,
    "demo": server_commands.run_demo,
}
REPRODUCE_COMMANDS: dict[str, Callable[..., None]] = {
    "fusion": evaluation_commands.reproduce_fusion_paper,
    "simple": evaluation_commands.reproduce_simple_paper,
}

app = typer.Typer(
    help="Find the same object, place or picture in a large image collection.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
reproduce_app = typer.Typer(help="Rerun the experiments of either paper.", no_args_is_help=True, rich_markup_mode=None)
for group, commands in ((app, COMMANDS), (reproduce_app, REPRODUCE_COMMANDS)):
    for name, function in commands.items():
        group.command(name, cls=StrictCommand)(function)
app.add_typer(reproduce_app, name="reproduce")


def print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"lookalike {version('lookalike')}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # Imports allocate many objects and leave no garbage. By default, garbage collection during the imports and at exit
    # takes a fifth of a short command's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="lookalike")
    except LookalikeError as error:
        sys.exit("Error: " + "\n".join(map(escape_control_characters, str(error).splitlines())))
    except BrokenPipeError:
        # The reader has exited, as `head` does. Without this redirection, the flush at exit would fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
