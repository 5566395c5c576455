// Evaluating a task's expressions for several neighbours along its last axis: the parts of ing_emit_epilogue, for the
// families that put them together differently.
#pragma once

#include "cuda/emit.h"

typedef struct ing_lanes ing_lanes;

// Opens `struct name`, and emits Row, Columns, Reads and their functions, for the task's writes and reductions.
ing_lanes *ing_begin_lanes(ing_launch *launch, const ing_task *task, const char *name, int width);

// The parameters that the statements below need in scope.
#define ING_LANE_PARAMETERS \
  "const Params &p, const Row &row, index_t column, const Columns &columns, const Reads &reads"

// Emits statements that set `array`[i] to the value of x in each lane. `results` names ING_X_RESULT's slots in lane i.
void ing_emit_lane_values(const ing_lanes *lanes, const char *const *results, const ing_expr *x, const char *array);
// Emits statements that perform the task's writes.
void ing_emit_lane_writes(const ing_lanes *lanes, const char *const *results);

// What an epilogue calls ING_X_RESULT's slots: `totals` for the task's reductions, and then `result`.
const char *const *ing_epilogue_results(ing_launch *launch, const ing_task *task);

// The type of `width` elements along the access's last axis: an instance of Lanes in kernels/common.cuh.
const char *ing_lanes_type(ing_launch *launch, const ing_access *access, int width, bool written);
// The most elements, up to `width`, that one instruction can move along the access's last axis.
int ing_vector_length(const ing_offer *offer, const ing_access *access, int width, bool written);

// The offset of position `row`, which counts row-major through `rank` axes.
const char *ing_emit_offset(ing_launch *launch, const char *row, int rank, const ing_dim *shape,
                            const ing_dim *strides);
// That position's coordinate along one of those axes.
const char *ing_emit_coordinate(ing_launch *launch, const char *row, int rank, const ing_dim *shape, int axis);
