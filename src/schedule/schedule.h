// A schedule is a graph as the back ends see it: buffers, and tasks that read and write them through strides.
//
// Views are gone, maps are fused, layouts and stored types are chosen. A task is one primitive with the maps after
// it; a back end may run several neighbouring tasks as one region. Every task is valid for any strides, and a back
// end must run all of them, but the layouts are chosen so that the fast cases noted below are the usual ones.
#pragma once

#include "ir/graph.h"

typedef enum ing_buffer_kind {
  ING_BUFFER_INPUT,   // the caller's: dense, row-major, aligned to 16 bytes
  ING_BUFFER_OUTPUT,  // likewise; tasks may also read it
  ING_BUFFER_CONSTANT,
  ING_BUFFER_TEMPORARY,  // aligned to 256 bytes; its padding holds garbage
} ing_buffer_kind;

typedef struct ing_buffer {
  ing_buffer_kind kind;
  ing_dtype dtype;
  ing_dim count;     // of elements, padding included
  int io_index;      // inputs and outputs
  const void *data;  // constants: on the host, not always aligned. A back end packs or uploads its own copy
  ing_node *node;    // constants that are not empty. The host must read this instead, since `data` may be absent
  int first_task, last_task;  // temporaries: when it is live
  const char *name;           // may be NULL
} ing_buffer;

// Element (i0, i1, ...) lies at offset + the sum of i[k] * strides[k], in elements. Strides may be 0 or negative.
typedef struct ing_access {
  int buffer;
  ing_dtype dtype;
  int rank;
  ing_dim offset;
  ing_dim shape[ING_MAX_RANK], strides[ING_MAX_RANK];
} ing_access;

typedef struct ing_write {
  ing_access to;          // over the task's space
  const ing_expr *value;  // is cast to to.dtype
  bool per_row;           // row tasks: the value does not vary along the reduced axes, where its strides are 0
  int overflow_fault;     // if not -1, Ingot narrowed this tensor: raise this fault if a finite value becomes infinite
} ing_write;

typedef struct ing_reduction {
  ing_reducer reducer;
  const ing_expr *value;  // may use the results of earlier reductions
} ing_reduction;

// Each kind says what its space and its operands are. Up to ING_TASK_ATTENTION, the task evaluates its writes at each
// position of the space, where ING_X_RESULT is what the primitive gives there. The later kinds have one write, whose
// value is ING_X_RESULT itself.
typedef enum ing_task_kind {
  // Any space of rank 1 or more, with axes merged where possible and the fastest in memory last. No operands.
  ING_TASK_MAP,
  // [kept..., reduced...], each part of rank 1 or more. ING_X_RESULT j is reduction j over the reduced axes. This is
  // a plain reduction, a softmax or a normalisation. The axis that is fastest in memory is the last of either part.
  ING_TASK_ROWS,
  // [batch..., rows..., n], with one or more row axes. Operands: a [batch..., m, k], where m counts through the row
  // axes in order, and b [batch..., k, n]. Usually a's stride along k and each write's along n are 1.
  // Convolutions that are 1x1 with stride 1 arrive in this form. With a `weight_block` there are no batch axes, b holds
  // codes, and scales and zeros follow it: all constants, as in ing_packed_matmul.
  ING_TASK_MATMUL,
  // [n, spatial..., m], with two or more spatial axes. Operands: x [n, spatial..., c] and w [m, kernel..., c / groups].
  // Usually the strides along c and m are 1; an x of at most 4 channels is read where it lies.
  ING_TASK_CONV,
  // [n, spatial..., c], with two or more spatial axes. Operand: x [n, spatial..., c].
  ING_TASK_WINDOW,
  // [batch..., m, e]. Operands: q, k and v, as in ING_ATTENTION; usually their last strides are 1. Positions in
  // `score`, and the reads that it names by ING_X_ARG, are over [batch..., m, n].
  ING_TASK_ATTENTION,
  // The rest have the primitive's shape as their space, and its inputs as operands.
  ING_TASK_SCAN,
  ING_TASK_SCATTER,
  ING_TASK_SORT,
  ING_TASK_NMS,
} ing_task_kind;

typedef struct ing_task {
  ing_task_kind kind;
  const char *name;  // the model's nodes that it covers, joined by " + ". Never put it in source text
  ing_shape space;
  ING_LIST(ing_access) operands;
  // By slot. ING_X_ARG reads one that is over the space; ING_X_LOAD reads one that has a shape of its own.
  ING_LIST(ing_access) reads;
  ING_LIST(ing_write) writes;  // never overlap what the task reads

  ING_LIST(ing_reduction) reductions;  // rows
  int reduced_rank;                    // rows
  int batch_rank;                      // matmul, attention
  int64_t weight_block;                // matmul: 0, a multiple of 16, or k
  // Matmul, conv and attention: the narrowest type that operands may be rounded to, whatever they are stored as.
  // ING_F32 allows TF32 unless the compile options forbid it. Sums are in the compute type.
  ing_dtype multiply_type;
  int overflow_fault;     // if not -1, raise this fault where that rounding makes a finite operand infinite
  ing_window window;      // conv, window
  int64_t groups;         // conv
  ing_reducer reducer;    // window, scan, scatter
  bool descending;        // sort
  const ing_expr *score;  // attention
  bool zero_if_masked;    // attention: a row whose scores are all -infinity gives 0, not NaN
} ing_task;

// A value that the host reads after a segment, to give a symbol its value.
typedef struct ing_readback {
  int buffer;  // one ING_I64; live past the segment's last task
  int symbol;
} ing_readback;

// A run of tasks whose sizes are all known before it starts. Most schedules have one segment.
typedef struct ing_segment {
  int first_task, end_task;
  int symbol_count;  // symbols below this index have their values when it starts
  ING_LIST(ing_readback) readbacks;
} ing_segment;

typedef struct ing_schedule {
  ing_graph *graph;  // for its arena, symbols, guards and faults
  ING_LIST(ing_buffer) buffers;
  ING_LIST(ing_task) tasks;  // in an order that can be run
  ING_LIST(ing_segment) segments;
  // A back end may set this. While a segment then needs no more, only temporaries of like sizes share memory, so that
  // threads which divide each tensor alike keep writing the same cache lines.
  size_t slot_bytes;
  ING_LIST(ing_dim) conditions;  // from the back end: shapes that make one zero need a program of their own
} ing_schedule;

// What a back end asks of its schedules.
typedef struct ing_schedule_traits {
  // In bytes: the pitch of a temporary's fastest axis is padded to this where a contraction reads it.
  int row_alignment;
  bool sorts_whole_rows;      // a sort is no quicker for keeping few elements
  bool multiplies_fp8;        // a matmul or a convolution may have two ING_F8E4M3 operands
  bool packs_weights;         // a matmul may have a `weight_block`
  bool pads_with_zero_point;  // a convolution of bytes may have a `pad_value`
  bool rounds_operands;       // to their multiply type as it reads them, keeping finite ones finite
  bool multiplies_halves;     // a matmul of two ING_I16 operands is faster than one of floats
} ing_schedule_traits;

ing_schedule *ing_schedule_graph(ing_graph *graph, const ing_schedule_traits *traits);
void ing_schedule_print(ing_text *text, const ing_schedule *schedule);

// For back ends, while they compile.
// Adds a temporary that is live during tasks first..last, and returns its index.
int ing_schedule_add_scratch(ing_schedule *schedule, ing_dtype dtype, ing_dim count, int first, int last);
// Says that tasks first..last run as one: whatever any of them touches is live throughout.
void ing_schedule_join(ing_schedule *schedule, int first, int last);

// The work that a task cannot avoid, for profiles and cost models. With no symbols, it is that of the typical shapes.
typedef struct ing_task_cost {
  double flops, bytes;
} ing_task_cost;
ing_task_cost ing_task_estimate(const ing_schedule *schedule, const ing_task *task, const int64_t *symbols);

// The same for tasks first..end-1 run as one, with their weights as they are multiplied.
ing_task_cost ing_step_estimate(const ing_schedule *schedule, int first, int end, const int64_t *symbols);

// Places the temporaries that `segment` first writes in one block, and returns its size. Two share memory only if
// their lives do not overlap. `offsets` is indexed by buffer; other entries are left alone.
ing_status ing_plan_memory(const ing_schedule *schedule, int segment, const int64_t *symbols, size_t *offsets,
                           size_t *out_bytes);
// The size of the largest set of temporaries that are live during one task, which no plan can go below.
double ing_most_live_bytes(const ing_schedule *schedule, const int64_t *symbols, ing_arena *arena);
