"""Starts the ``ingot`` command that the wheel holds. ``--cflags`` and ``--libs`` tell a compiler where the rest is."""

from __future__ import annotations

import os
import shlex
import sys
from pathlib import Path


def main() -> None:
    package = Path(__file__).resolve().parent
    flags = {
        "--cflags": [f"-I{package / 'include'}", f"-I{package / 'include' / 'tensorrt'}"],
        "--libs": [f"-L{package / 'lib'}", f"-Wl,-rpath,{package / 'lib'}", "-lingot"],
    }
    if sys.argv[1:] and all(argument in flags for argument in sys.argv[1:]):
        print(shlex.join(flag for argument in sys.argv[1:] for flag in flags[argument]))
        return
    os.execv(package / "bin" / "ingot", ["ingot", *sys.argv[1:]])


if __name__ == "__main__":
    main()
