"""The cadnode command. Each subcommand imports what it needs when it runs, so that the light ones start quickly."""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Annotated

import typer

from cadnode.cli import analyze, calibrate, demo, evaluate, train, validate
from cadnode.cli.common import defer_garbage_collection, print_warning
from cadnode.cli.node import administer, audit, export, migrate, retrieve, serve, status, user
from cadnode.errors import CadnodeError
from cadnode.logs import silence_dicom_libraries
from cadnode.version import __version__

# Their output names no patient, and the node's account must be able to read a bundle. All other output is private.
_COMMANDS_WITH_PUBLIC_OUTPUT = ("calibrate", "phantom")
# Imports dominate their run time, and they load no image.
_DATABASE_COMMANDS = ("audit", "backup", "dismiss", "migrate", "reprocess", "resend", "retry", "status", "user")

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
_COMMANDS: dict[str, Callable[..., None]] = {
    "serve": serve.serve,
    "check": serve.check,
    "status": status.show_status,
    "retry": administer.retry,
    "resend": administer.resend,
    "reprocess": administer.reprocess,
    "dismiss": administer.dismiss,
    "backup": administer.create_backup,
    "migrate": migrate.migrate,
    "retrieve": retrieve.retrieve,
    "export-feedback": export.export_feedback,
    "export-results": export.export_results,
    "analyze": analyze.analyze,
    "demo": demo.run_demo,
    "phantom": demo.write_phantom,
    "train": train.train,
    "evaluate": evaluate.evaluate,
    "validate": validate.validate,
    "calibrate": calibrate.calibrate,
}
for name, command in _COMMANDS.items():
    app.command(name)(command)
app.add_typer(audit.app, name="audit")
app.add_typer(user.app, name="user")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"cadnode {__version__}")
        raise typer.Exit


@app.callback()
def _apply_global_options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """An open mammography CAD node. For research use only."""
    silence_dicom_libraries()
    if context.invoked_subcommand in _DATABASE_COMMANDS:
        context.with_resource(defer_garbage_collection())
    if context.invoked_subcommand not in _COMMANDS_WITH_PUBLIC_OUTPUT:
        context.call_on_close(partial(os.umask, os.umask(0o077)))


def main() -> None:
    """Runs the command. Prints a CadnodeError or an OSError without a traceback, and exits with status 1."""
    try:
        app(prog_name="cadnode")
    except CadnodeError as error:
        for message in error.args:
            print_warning(message)
        sys.exit(1)
    except OSError as error:
        print_warning(f"{error.filename}: {error.strerror}." if error.filename else str(error))
        sys.exit(1)
