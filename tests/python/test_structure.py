"""Holds the tree to docs/architecture.md: folders depend one way, and each file is small and says what it is for."""

import json
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PARTS = ("src", "include", "cli", "python", "integrations", "bench", "examples", "scripts", "tests")
SOURCES = [
    path.relative_to(ROOT)
    for part in PARTS
    for path in sorted((ROOT / part).rglob("*"))
    if path.suffix in (".c", ".h", ".cuh", ".cpp", ".hpp", ".py", ".sh", ".cmake")
]
LIBRARY_FOLDERS = {path.parts[1] for path in SOURCES if path.parts[0] == "src"}
LONGEST_FILE = 600


def folder_of(path):
    return path.parts[1] if path.parts[0] in ("src", "integrations") else path.parts[0]


def allowed_uses():
    """By folder, from the table. A row can name only earlier ones, so there are no cycles."""
    allowed = {}
    table = re.search(r"## Folders\n\n(.*?)\n\n", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)[1]
    for row in table.splitlines()[2:]:
        folders, _, uses = (cell.strip() for cell in row.split("|")[1:4])
        reach = set().union(*(allowed[name] for name in uses.split(", ") if name not in ("", "the public API")))
        allowed |= {name: {name, *reach} for name in re.findall(r"(\w+)/`", folders)}
    return allowed


def test_includes_go_one_way():
    allowed = allowed_uses()
    assert allowed.keys() >= LIBRARY_FOLDERS
    assert not [
        f"{path} includes {used}"
        for path in SOURCES
        for used in LIBRARY_FOLDERS & {*re.findall(r'#include "(\w+)/', (ROOT / path).read_text())}
        if folder_of(path) in allowed and used not in allowed[folder_of(path)]
    ]


def test_calls_go_one_way(build_dir):
    """This also sees calls through the public headers, which every folder may include."""
    if not (build_dir / "compile_commands.json").exists():
        pytest.skip("INGOT_BUILD is not a CMake build folder")
    folders = {
        re.search(r" -o (\S+)", entry["command"])[1]: folder_of(Path(entry["file"]).relative_to(ROOT))
        for entry in json.loads((build_dir / "compile_commands.json").read_text())
        if Path(entry["file"]).is_relative_to(ROOT / "src") and "ingot_objects.dir" in entry["command"]
    }
    listing = subprocess.check_output(
        ["nm", "--extern-only", "--portability", "-A", *folders], cwd=build_dir, text=True
    )
    symbols = [(folders[file], name, kind) for file, name, kind in re.findall(r"(?m)^(\S+): (\S+) (\w)", listing)]
    homes = {name: folder for folder, name, kind in symbols if kind != "U"}
    allowed = allowed_uses()
    assert homes["ingot_build"] in LIBRARY_FOLDERS
    assert not {f"{user} calls {name}" for user, name, _ in symbols if homes.get(name, user) not in allowed[user]}


def test_files_are_short_and_open_with_their_job():
    texts = {path: (ROOT / path).read_text() for path in SOURCES}
    assert not [path for path, text in texts.items() if not re.match(r'(#!.*\n)?(// |# |r?""")', text)]
    assert not [path for path, text in texts.items() if text.count("\n") > LONGEST_FILE]
