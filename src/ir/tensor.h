// The evaluator's tensors and the parts that it is made of, for the files of this folder.
#pragma once

#include "ir/graph.h"

#define ING_CHUNK 256  // elements that are worked on at a time

typedef struct ing_tensor {
  ing_dtype dtype;
  int rank;
  const char *data;  // its first element
  int64_t count;
  int64_t shape[ING_MAX_RANK], strides[ING_MAX_RANK];  // in elements
} ing_tensor;

// One node being evaluated.
typedef struct ing_evaluation {
  ing_arena *arena;  // for scratch memory and errors
  const int64_t *symbols;
  const ing_node *node;
  const ing_tensor *inputs;
  ing_tensor result;  // dense
  void *out;          // its memory, cleared
} ing_evaluation;

// tensor.c
ing_tensor ing_dense_tensor(ing_dtype dtype, int rank, const int64_t *shape, const void *data);
bool ing_tensor_is_dense(const ing_tensor *tensor);
void ing_tensor_copy(const ing_tensor *to, const ing_tensor *from);  // of one type and shape
ing_tensor ing_tensor_merge_axes(const ing_tensor *tensor);          // the same elements, in as few axes as may be
// Reads elements first..first+count-1, in row-major order. It is fastest once axes are merged.
void ing_tensor_read(const ing_tensor *tensor, int64_t first, int64_t count, ing_scalar *out);
ing_scalar *ing_tensor_values(ing_arena *arena, const ing_tensor *tensor);

// eval_expr.c: a node's expression, ready to be evaluated over a space.
typedef struct ing_expr_runner ing_expr_runner;
ing_expr_runner *ing_start_expr(const ing_evaluation *e, int rank, const int64_t *space);
// Its values at up to ING_CHUNK positions from `first` on, until the next call. `results` holds ING_X_RESULT there.
const ing_scalar *ing_run_expr(ing_expr_runner *runner, int64_t first, int count, const ing_scalar *results);

// eval_primitives.c: fills in the result of anything but a leaf, a view or a reshape.
void ing_eval_primitive(const ing_evaluation *e);
