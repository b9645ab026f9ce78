"""Finds the verb, runs it, and turns a user's mistake into one message and exit code 2."""

import argparse
import logging
import os
import sys
from importlib import import_module
from typing import NoReturn

import elmjax
from elmjax.core import UsageError, printable
from elmjax.runtime.hosts.exchange import leave
from elmjax.runtime.signals import keep_deadline

VERBS = {
    "evolve": "start a run",
    "resume": "go on with a stopped run, training, pipeline or sweep, or extend a finished run",
    "train": "train a diff model, Stage 2 or 3, or a model for ELMER",
    "pipeline": "run all three stages, from a seed program to a model that invents",
    "invent": "print a walker for a terrain, from a trained model",
    "evaluate": "score program files",
    "export": "print every candidate of a run as JSON Lines",
    "report": "write the report.html of a folder, or compare several",
    "sweep": "run a command over a grid or a search of settings",
    "doctor": "show the devices, the versions, and what the sandbox enforces",
}


def main() -> NoReturn:
    keep_deadline()
    leave(code := run(sys.argv[1:]))
    sys.exit(code)


def run(arguments: list[str]) -> int:
    # Each verb's parser is built only when it is called for, which keeps this one quick.
    parser = argparse.ArgumentParser(
        prog="elmjax", description="Evolve programs with language models."
    )
    parser.add_argument("--version", action="version", version=f"elmjax {elmjax.__version__}")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="COMMAND")
    for name, summary in VERBS.items():
        verbs.add_parser(name, help=summary)
    verb = parser.parse_args(arguments[:1]).verb

    if not (log := logging.getLogger("elmjax")).handlers:
        log.addHandler(logging.lastResort or logging.StreamHandler())
        log.propagate = False
    try:
        import_module(f"elmjax.cli.{verb}").main(arguments[1:])
        sys.stdout.flush()
    except BrokenPipeError:  # As under `| head`. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UsageError, OSError) as error:
        print(f"elmjax: error: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except SystemExit as stop:
        leave(stop.code if isinstance(stop.code, int) else 1)
        raise
    return 0
