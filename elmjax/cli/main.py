"""Finds the command, runs it, and turns a user's mistake into one message and exit code 2."""

import argparse
import logging
import os
import sys
from pkgutil import resolve_name
from typing import NoReturn

import elmjax
from elmjax.core import UsageError, printable
from elmjax.runtime.commands import COMMANDS
from elmjax.runtime.hosts.exchange import exit_if_host_lost
from elmjax.runtime.signals import keep_deadline


def main() -> NoReturn:
    keep_deadline()
    exit_if_host_lost(code := run(sys.argv[1:]))
    sys.exit(code)


def run(arguments: list[str]) -> int:
    if not (log := logging.getLogger("elmjax")).handlers:
        log.addHandler(logging.lastResort or logging.StreamHandler())
        log.propagate = False
    try:
        name = _read_name(arguments)
        resolve_name(COMMANDS[name].cli)(name, arguments[len(name.split()) :])
        sys.stdout.flush()
    except BrokenPipeError:  # As under `| head`. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UsageError, OSError) as error:
        print(f"elmjax: error: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except SystemExit as stop:
        exit_if_host_lost(stop.code if isinstance(stop.code, int) else 1)
        raise
    return 0


def _read_name(arguments: list[str]) -> str:
    """It is one word, or two as in `train diff`. Its flags are built later, so this is quick."""
    verb = "".join(arguments[:1])
    group = [name for name in COMMANDS if name.startswith(f"{verb} ")]
    parser = argparse.ArgumentParser(
        prog="elmjax",
        description="Evolve programs with language models.",
        epilog=f"For the flags of one: elmjax {next(iter(group or COMMANDS))} --help",
    )
    parser.add_argument("--version", action="version", version=f"elmjax {elmjax.__version__}")
    names = parser.add_subparsers(dest="name", required=True, metavar="COMMAND")
    for name in group or COMMANDS:
        names.add_parser(name, help=COMMANDS[name].summary)
    if not group:
        return parser.parse_args(arguments[:1]).name
    if arguments[1:2] in (["-h"], ["--help"]):
        parser.parse_args(["--help"])
    if (name := " ".join(arguments[:2])) not in group:
        choices = (f"  elmjax {name:<16}{COMMANDS[name].summary}" for name in group)
        raise UsageError("\n".join([f"say what to {verb}", *choices]))
    return name
