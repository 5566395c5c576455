// What the fuzz targets share. A target aborts on a finding; an error that names its cause is not one.
#pragma once

#include <stdint.h>

#include "base/store.h"
#include "ingot.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second, size_t second_size,
                                 uint8_t *out, size_t most, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

// A number below `bound`, from SplitMix64; 0 if the bound is.
static inline uint64_t draw(uint64_t *state, uint64_t bound) {
  uint64_t mixed = *state += 0x9e3779b97f4a7c15;
  mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
  return bound ? (mixed ^ mixed >> 31) % bound : 0;
}

// exercise.c

_Noreturn void report(const char *format, ...) ING_PRINTF(1, 2);
// Frees the error, and reports it if it blames Ingot.
bool succeeds(ingot_error *error);
// Opened once. "gpu" is the hollow simulator.
ingot_device *device_called(const char *name);
// Options that give up on a long build, and leave the disk alone.
ingot_options *impatient_options(void);
// The model that tests/fuzz/seeds.py leaves as model.onnx in the current folder.
ingot_model *fixed_model(void);
// Runs the engine on made-up inputs of two sizes. `oracle`, which may be NULL, must give the same results.
void exercise(ingot_engine *engine, ingot_engine *oracle, uint64_t seed);

// mutate_model.c: each returns the new size, or 0 if the bytes are not a model or the result is too long.

size_t mutate_model(uint8_t *data, size_t size, size_t most, uint64_t seed);
size_t chain_models(ing_blob first, ing_blob second, uint8_t *out, size_t most, uint64_t seed);

// mutate_container.c: changes an engine or a timing cache, and repairs its checksums.

size_t mutate_container(uint8_t *data, size_t size, size_t most, uint64_t seed);
