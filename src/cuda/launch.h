// The back end's own view of launches: what their parameters are made of, and the plan of one candidate.
#pragma once

#include "cuda/kernel.h"

// Indices are 32-bit below this. The slack is for grids and tiles that hang over the end.
#define ING_NARROW_INDEX_LIMIT ((INT64_C(1) << 31) - (INT64_C(1) << 24))

// Memory that a launch uses: a buffer of the schedule, or else packed constants.
typedef struct ing_memory {
  int buffer;  // -1 for weights
  ing_dtype dtype;
  ing_dim count;  // of the buffer, which may be scratch that the schedule no longer lists
  const ing_weights *weights;
  size_t offset;  // weights: their place among the program's
  bool written;
} ing_memory;

// In order of falling alignment, which is their order in Params.
typedef enum ing_member_kind {
  ING_MEMBER_TENSOR_MAP,
  ING_MEMBER_POINTER,
  ING_MEMBER_FAULT,       // the queue's fault word
  ING_MEMBER_FAULT_SITE,  // what to set it to
  ING_MEMBER_WIDE_DIM,
  ING_MEMBER_DIVISOR,
  ING_MEMBER_DIM,
  ING_MEMBER_BACKWARDS,
  ING_MEMBER_KIND_COUNT,
} ing_member_kind;

typedef struct ing_member {
  ing_member_kind kind;
  const char *type;  // as the source spells it
  ing_memory memory;
  ing_dim dim;  // the value; or a pointer's offset, in elements of `dtype`
  ing_dtype dtype;
  const ing_tensor_map *map;
  int fault;
  int offset;  // in Params
} ing_member;

typedef struct ing_params {
  ING_LIST(ing_member) members;
  int size;        // of Params, once the source is complete
  int name_count;  // of temporaries in the source
  bool is_reversible, runs_backwards;
  bool reads_fault;
  struct ing_module *module;  // NULL for a library's call
} ing_params;

// What one candidate does, once emitted.
typedef struct ing_plan {
  const ing_candidate *candidate;
  int first_task;
  ING_LIST(ing_launch *) launches;
  bool has_scratch;
  double scratch_bytes;
  bool wide;                    // index_t has 64 bits
  ING_LIST(ing_dim) unbounded;  // otherwise: sizes that must turn out to be below ING_NARROW_INDEX_LIMIT
} ing_plan;

typedef ING_LIST(ing_plan *) ing_plan_list;

typedef struct ing_offer_state {
  ing_candidate_list candidates;
  ing_plan *plan;  // being emitted
  int family;      // being asked
  int end_task;    // of the segment
} ing_offer_state;

static inline bool ing_member_has_memory(const ing_member *member) { return member->kind <= ING_MEMBER_POINTER; }
static inline bool ing_member_has_buffer(const ing_member *member) {
  return ing_member_has_memory(member) && !member->memory.weights;
}
bool ing_same_memory(const ing_memory *a, const ing_memory *b);
// A huge count is given as more than any GPU holds, yet little enough that sums do not overflow.
size_t ing_memory_bytes(const ing_memory *memory, const int64_t *symbols);

// Asks every family about a task.
ing_candidate_list ing_collect_candidates(const ing_offer *base, int task_index);

// Emits a candidate. A trial leaves the schedule as it was; otherwise its scratch stays.
ing_plan *ing_emit_plan(const ing_offer *base, int task_index, const ing_candidate *candidate, bool trial);

// Tells the schedule that the plan runs its tasks as one.
void ing_join_tasks(ing_schedule *schedule, const ing_plan *plan);
// Makes the reversible launches of consecutive plans take turns in direction.
void ing_choose_directions(const ing_plan_list *plans);

// The member of Params that ing_emit_pointer or ing_emit_weights gave this expression for.
const ing_member *ing_member_named(const ing_launch *launch, const char *expression);
// Lays out Params, and puts its definition and common.cuh before the source.
void ing_finish_launch(ing_launch *launch);
