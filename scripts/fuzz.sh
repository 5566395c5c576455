#!/usr/bin/env bash
# Builds the fuzz targets with AddressSanitizer and UBSan, and runs each from generated seeds.
#
#   scripts/fuzz.sh                                  a short run of all, with a fixed seed
#   scripts/fuzz.sh onnx -max_total_time=1200        one target, with libFuzzer's own flags
#
# Findings, and the inputs that reached new code, stay in $BUILD/fuzzing/fuzz.
set -euo pipefail
cd "$(dirname "$0")/.."
BUILD=$(realpath "${BUILD:-build}")
VENV=${VENV:-.venv}
tree=$BUILD/fuzzing
findings=$PWD/tests/fuzz/findings

[ -f "$tree/build.ninja" ] ||
  cmake -G Ninja -B "$tree" -DCMAKE_C_COMPILER=clang -DINGOT_SANITIZE=address,undefined,fuzzer-no-link \
    -DCMAKE_C_FLAGS="-fsanitize-coverage-ignorelist=$PWD/tests/fuzz/unwatched.txt" >/dev/null
cmake --build "$tree" --target fuzzers
[ -d "$tree/fuzz/seeds/triton_config" ] || INGOT_BUILD=$BUILD "$VENV/bin/python" tests/fuzz/seeds.py "$tree/fuzz/seeds"

cd "$tree/fuzz/seeds"
if [ $# -gt 0 ]; then programs=("../fuzz_$1"); else programs=(../fuzz_*); fi
for program in "${programs[@]}"; do
  name=${program#../fuzz_}
  flags=("${@:2}" "../found/$name")
  mkdir -p "../found/$name"
  # The short run starts from the seeds alone, and each seed counts as a run.
  [ $# -gt 0 ] || flags=(-seed=1 -verbosity=0 -print_funcs=0 "-runs=$(($(find "$name" -type f | wc -l) + 2000))" "$(mktemp -d -p ..)")
  [ ! -d "$findings/$name" ] || flags+=("$findings/$name")
  echo "== $name"
  "$program" -max_len=16384 -timeout=120 -close_fd_mask=3 "-artifact_prefix=../$name-" "${flags[@]}" "$name"
done
