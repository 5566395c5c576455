// Vector programs: a task's expressions, run one operation at a time over tiles that stay in the L1 cache.
//
// A tile is some rows by some columns, on the last two of the axes that are walked. A value that does not vary along
// the rows or the columns is computed once for all of them.
#pragma once

#include "cpu/step.h"

#define ING_CPU_FEWEST_LANES 8  // a shorter axis is not worth having as the columns
#define ING_CPU_TILE 2048       // elements

// What becomes of an expression's value.
typedef enum ing_cpu_fate {
  ING_CPU_FOLD,   // is folded into result `index` by that reduction
  ING_CPU_WRITE,  // goes to write `index`
  ING_CPU_KEEP,   // replaces result 0
} ing_cpu_fate;

typedef struct ing_cpu_root {
  ing_cpu_fate fate;
  int index;
  int node;      // its value
  int node_end;  // the nodes below this one are all that it, and the roots before it, use
} ing_cpu_root;

typedef struct ing_cpu_node {
  const ing_expr *expr;
  const int *args;
} ing_cpu_node;

// A task's expressions in order, as far as they can be prepared without sizes.
typedef struct ing_cpu_code {
  const ing_task *task;
  ING_LIST(ing_cpu_node) nodes;
  ING_LIST(ing_cpu_root) roots;  // the reductions, then the writes; or the one value
} ing_cpu_code;

const ing_cpu_code *ing_cpu_plan_code(ing_cpu_planner *planner, const ing_task *task);
// Code that leaves one value in result 0.
const ing_cpu_code *ing_cpu_plan_value(ing_cpu_planner *planner, const ing_task *task, const ing_expr *value);

// The axes that a program walks. Each stands for a run of the space's axes, and is named by the last of them.
typedef struct ing_cpu_axes {
  int rank;
  int source[ING_MAX_RANK + 2];  // -1 for an axis that only fills a place
  int64_t extents[ING_MAX_RANK + 2];
} ing_cpu_axes;

// Appends the space's axes first..end-1 as one or more axes, merged as far as the code allows.
void ing_cpu_add_axes(const ing_cpu_binder *binder, const ing_cpu_code *code, const int64_t *extents, int first,
                      int end, ing_cpu_axes *axes);
// Whether two of the space's axes can be walked as one, where the inner has this extent.
bool ing_cpu_can_merge(const ing_cpu_binder *binder, const ing_cpu_code *code, int outer, int inner, int64_t extent);
// Moves an axis to a later place.
void ing_cpu_move_axis(ing_cpu_axes *axes, int from, int to);
// The walked axis that is best for the columns.
int ing_cpu_find_lane_axis(const ing_cpu_binder *binder, const ing_cpu_code *code, const ing_cpu_axes *axes);
// A score for how many of the code's tensors have adjacent elements along a walked axis.
int ing_cpu_count_adjacent(const ing_cpu_binder *binder, const ing_cpu_code *code, const ing_cpu_axes *axes, int axis);

typedef enum ing_cpu_form { ING_CPU_UNIFORM, ING_CPU_BY_COL, ING_CPU_BY_ROW, ING_CPU_FULL } ing_cpu_form;

typedef struct ing_cpu_vm_options {
  ing_cpu_form result_form;
  const bool *wanted;  // by root; NULL for all
  int64_t capacity;    // elements in a tile; 0 for ING_CPU_TILE
} ing_cpu_vm_options;

typedef struct ing_cpu_vm ing_cpu_vm;
// The axes must be two or more.
const ing_cpu_vm *ing_cpu_bind_vm(ing_cpu_binder *binder, const ing_cpu_code *code, const ing_cpu_axes *axes,
                                  ing_cpu_vm_options options);
// For ing_cpu_run_region, over a space of the task's rank.
const ing_cpu_vm *ing_cpu_bind_matrix_vm(ing_cpu_binder *binder, const ing_cpu_code *code, const int64_t *extents);
ing_cpu_axes ing_cpu_matrix_axes(const ing_cpu_binder *binder, const ing_cpu_code *code, const int64_t *extents);
double ing_cpu_code_cycles(const ing_cpu_code *code);  // for one element, roughly

typedef struct ing_cpu_tile {
  int64_t position[ING_MAX_RANK + 2];  // of its first element
  int64_t rows, cols;
  // By slot of ING_X_RESULT, from the tile's first element on. A search for a position keeps its best values so far
  // in `best`.
  const ing_cpu_block *results, *best;
  int64_t folded;  // how many elements each reduction has seen before this tile
} ing_cpu_tile;

void ing_cpu_run_tile(const ing_cpu_vm *vm, ing_cpu_worker *worker, const ing_cpu_tile *tile);

// A part of the space, seen as a matrix: rows count through all the axes but the last.
typedef struct ing_cpu_region {
  int64_t row, rows, col, cols;
} ing_cpu_region;

// Runs over a region of any size, where `result` holds result 0.
void ing_cpu_run_region(const ing_cpu_vm *vm, ing_cpu_worker *worker, ing_cpu_region region, ing_cpu_block result);
