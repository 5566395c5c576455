// Writing a launch's source: parameters, index arithmetic and fused expressions.
//
// A function that returns a string returns a C expression, valid wherever `const Params &p` is in scope. Constants
// become literals; anything else becomes a member of Params, once however often it is asked for. Members are numbered
// in order of request, so equal tasks give equal source. Nothing that a model names enters the text.
#pragma once

#include "cuda/kernel.h"

void ing_emit(ing_launch *launch, const char *format, ...) ING_PRINTF(2, 3);           // appends to the source
const char *ing_format(ing_launch *launch, const char *format, ...) ING_PRINTF(2, 3);  // a string in the arena

bool ing_has_wide_indices(const ing_launch *launch);             // whether index_t is long long
const char *ing_emit_wide_dim(ing_launch *launch, ing_dim dim);  // of type long long
const char *ing_emit_dim(ing_launch *launch, ing_dim dim);  // of type index_t: int, or long long where sizes need it
// `value` (an int from 0 to 2^31 - 1, or an index_t) over a positive dimension, without a division instruction.
const char *ing_emit_quotient(ing_launch *launch, const char *value, ing_dim divisor);
// A pointer to the access's first element, typed by its storage. A constant buffer is uploaded as it is.
const char *ing_emit_pointer(ing_launch *launch, const ing_access *access, bool written);
const char *ing_emit_weights(ing_launch *launch, const ing_weights *weights);  // const char *, aligned to 1024
const char *ing_emit_tensor_map(ing_launch *launch, const ing_tensor_map *map, bool written);  // const TensorMap *
const char *ing_emit_fault(ing_launch *launch, int fault);                                     // a call that raises it
const char *ing_emit_has_faulted(ing_launch *launch);  // bool; to be read after the wait

// Whether to walk through the tensors from their end. Launches that ask take turns, so that each starts on what the one
// before it wrote last, which is still in the cache.
const char *ing_emit_backwards(ing_launch *launch);

// What the leaves of an expression are called where it is emitted. Each is of its compute type.
typedef struct ing_leaves {
  const char *const *args;     // by slot
  const char *const *results;  // by slot
  const char *const *indices;  // by axis
  bool fast;                   // the results go to 16 bits or fewer, so fast forms of functions may be used
  bool fast_activations;  // they are a product quantised to 8 bits: GELU and SiLU may be fast, but division stays exact
  bool whole_numbers;     // and those bits are integers
  const char *exists;     // false for a padding lane, which never faults; NULL is true
} ing_leaves;

// Emits statements that compute the roots, and gives the name of each. ING_X_LOAD reads task->reads.
void ing_emit_values(ing_launch *launch, const ing_task *task, const ing_leaves *leaves, int root_count,
                     const ing_expr *const *roots, const char **out_names);

// Emits a struct that performs a task's writes for WIDTH neighbours along the last axis, `column` being a multiple
// of WIDTH. Accesses use the widest vectors that their strides and alignment allow, and skip columns past the end.
// The steps are separate so that a kernel can issue loads early and reuse what does not change.
//
//   struct Name {
//     static constexpr int WIDTH;
//     struct Row;      // the offsets of one position in all axes but the last; `row` counts through them row-major
//     struct Columns;  // the constants that vary along the last axis alone: safe to load before ing_wait_for_inputs()
//     struct Reads;    // the other reads, still in their stored types
//     static Row row(const Params &p, index_t row);
//     static Columns columns(const Params &p, index_t column);
//     static Reads reads(const Params &p, const Row &row, index_t column);
//     // Leaves the value of the first write in `result`, for a kernel that goes on to use it.
//     static void write(const Params &p, const Row &row, index_t column, const Columns &columns, const Reads &reads,
//                       float (&result)[WIDTH]);  // ING_X_RESULT's compute type
//     static void compute(...);  // the same, but stores nothing
//     // Both may take an OverflowWatch *, and whether the position exists. They then do not branch; this raises the
//     fault. static void report(const Params &p, const OverflowWatch &watch);
//   };
void ing_emit_epilogue(ing_launch *launch, const ing_task *task, const char *name, int width);

// kernels/common.cuh gives every kernel ir/scalar.h, index_t, TensorMap, and these, which do nothing before sm_90:
//   ing_wait_for_inputs()  griddepcontrol.wait: before it, read only constants and write nothing
//   ing_release_next()     griddepcontrol.launch_dependents
