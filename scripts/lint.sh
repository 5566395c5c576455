#!/usr/bin/env bash
# Checks the format of all code, lints it, tests included, and checks the Python source's types. Reports every failure.
set -uo pipefail
cd "$(dirname "$0")/.."
BUILD=${BUILD:-build}
VENV=${VENV:-.venv}
failed=()

step() {
  echo "== $1"
  "${@:2}" || failed+=("$1")
}

format_c() { git ls-files -z '*.[ch]' '*.cuh' '*.cu' '*.cpp' '*.hpp' | xargs -0 clang-format --dry-run --Werror; }

# Each source that the build compiles, with the flags that it is compiled with, less one that only GCC knows.
tidy_c() {
  mkdir -p "$BUILD/tidy"
  sed 's/ -mstringop-strategy=[a-z]*//' "$BUILD/compile_commands.json" >"$BUILD/tidy/compile_commands.json"
  git ls-files '*.c' '*.cpp' | while read -r file; do
    if grep -qF "/$file\"" "$BUILD/compile_commands.json"; then echo "$file"; fi
  done | xargs -P "$(nproc)" -n 4 clang-tidy --quiet -p "$BUILD/tidy" --extra-arg=-w 2>&1 | sed '/warnings\? generated/d'
}

step clang-format format_c
step clang-tidy tidy_c
step "ruff format" "$VENV/bin/ruff" format --check --quiet
step "ruff check" "$VENV/bin/ruff" check --quiet
mapfile -t python_source < <(git ls-files '*.py' '*.pyi' ':!tests/' ':!*/tests/*')
step mypy "$VENV/bin/mypy" "${python_source[@]}"

if [ ${#failed[@]} -gt 0 ]; then
  echo "Failed: ${failed[*]}" >&2
  exit 1
fi
