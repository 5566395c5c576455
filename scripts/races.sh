#!/usr/bin/env bash
# Runs the C tests in which threads share an engine under ThreadSanitizer.
set -euo pipefail
cd "$(dirname "$0")/.."
tree=${BUILD:-build}/races
tests=(test_simulated_threads test_api_contexts)
[ -f "$tree/build.ninja" ] || cmake -G Ninja -B "$tree" -DCMAKE_C_COMPILER=clang -DINGOT_SANITIZE=thread >/dev/null
cmake --build "$tree" --target "${tests[@]}"
# ThreadSanitizer's fixed memory map does not fit the wide address randomisation of recent kernels.
for test in "${tests[@]}"; do setarch -R "$tree/tests/$test"; done
