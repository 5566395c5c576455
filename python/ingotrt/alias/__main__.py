"""Runs a command in which ``import tensorrt`` gives Ingot."""

from __future__ import annotations

import argparse
import os
import sys

from . import install


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m ingotrt.alias", description=__doc__)
    parser.add_argument("--v8", action="store_true", help="offer TensorRT 8.6's API instead of TensorRT 10's")
    parser.add_argument("--force", action="store_true", help="hide NVIDIA's TensorRT, if it is installed")
    parser.add_argument("command", help="a program, or a Python script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    command = [sys.executable] * given.command.endswith(".py") + [given.command, *given.arguments]
    try:
        install(v8=given.v8, force=given.force)
        os.execvp(command[0], command)
    except (ImportError, OSError) as error:
        sys.exit(f"error: cannot run {given.command}: {error}")


if __name__ == "__main__":
    main()
