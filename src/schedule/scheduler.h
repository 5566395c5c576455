// The scheduler's working state. It runs in three steps:
//
//   1. fuse      Forward over the nodes. Views become paths (forms.c), each other primitive starts a group
//                (anchors.c), and maps join groups or are inlined into their users (fuse.c). Nothing is stored yet.
//   2. store     Backward over the groups. Each asks for its inputs in the layout and type that suit it, and that adds
//                writes to the groups that compute them (storage.c). So nothing is written that nobody reads.
//   3. finish    Groups are put in order (order.c) and become tasks (space.c).
#pragma once

#include "schedule/layout.h"
#include "schedule/schedule.h"

typedef struct ing_value ing_value;
typedef struct ing_group ing_group;

// A group's space starts with axes that may be split and reordered, in an outer and an inner part: kept and reduced
// axes, or batch axes and rows. Fixed axes follow. This says which of the former a tensor varies along.
typedef enum ing_cover { ING_COVER_ALL, ING_COVER_OUTER, ING_COVER_NONE } ing_cover;

// What a kernel needs of the strides of a tensor that it reads.
typedef enum ing_density {
  ING_ANY_STRIDES,
  ING_LAST_DENSE,    // a stride of 1 along the last axis
  ING_EITHER_DENSE,  // or along the one before it
} ing_density;

// A tensor as some computation sees it: another one, through views.
typedef struct ing_leaf {
  ing_value *base;              // NULL for positions
  const ing_layout *positions;  // a tensor that needs no memory: each element is its own address
  const ing_path *path;
  ing_cover cover;
  const ing_shape *tail;  // its own fixed axes; NULL for those of the space
  ing_density need;
} ing_leaf;

typedef ING_LIST(ing_leaf) ing_leaf_list;

// An expression whose ING_X_ARG and ING_X_LOAD slots name leaves. It has no ING_X_INDEX: positions are leaves too.
typedef struct ing_form {
  const ing_expr *expr;
  ing_leaf_list leaves;
  int cost;  // about the number of instructions an element
  int size;  // of the expression, or more
} ing_form;

// Memory that holds a tensor.
typedef struct ing_place {
  int buffer;  // -1 for positions
  ing_layout layout;
  ing_group *writer;  // NULL for inputs and constants
  int fault;          // for overflow, if the buffer's type is narrower than the tensor's
} ing_place;

// What is known about one node.
struct ing_value {
  const ing_node *node;
  ing_dim count;
  ing_leaf seen;    // the node in terms of one that is not a view
  int uses;         // those of its views included
  int last_symbol;  // of all that it depends on
  int overflow_fault, multiply_fault;
  const ing_group *named_in;

  ing_form form;  // maps
  bool floats;    // a map that is in no group so far

  ing_group *group;      // that computes it
  const ing_expr *expr;  // in terms of the group's leaves
  bool per_row;
  ing_layout position;  // in the group's space, or in its outer part if per_row
  ing_reorder reorder;  // to the group's order

  ING_LIST(ing_value *) pieces;  // concats
  int stamp, symbol_limit;       // concats: as for a group
  ing_value *home;               // the first concat that takes it whole
  ing_value *latest_concat;      // that starts with it
  ing_group *latest_rows;        // that reduces it

  ing_layout natural;  // the layout that suits its producer
  ING_LIST(ing_place) places;
};

// An access of a group. While it has leading axes, they are those of the group's space.
typedef struct ing_use {
  ing_access access;
  bool has_lead;
  const ing_expr *value;  // writes
  bool per_row;
  int fault;
} ing_use;

// A task in the making. One with no uses only stands for the groups that it needs.
struct ing_group {
  ing_task task;  // the space is lead_rank axes, the first outer_rank of them the outer part, then the fixed ones
  int outer_rank, lead_rank;
  ing_dim count, outer_count, inner_count;
  ing_layout natural, natural_per_row;
  const ing_node *anchor;

  int stamp;         // groups read only from those with lower stamps
  int serial;        // breaks ties between the stamps of copies
  int symbol_limit;  // symbols from this one up may depend on its results
  int last_symbol;
  bool consumed;  // another group reads from it, so its stamp is final
  int size;
  ING_LIST(ing_value *) members;
  ing_leaf_list operands, leaves;

  ING_LIST(ing_use) uses;
  int *operand_uses, *leaf_uses;  // indices into `uses`; -1 for leaves that no write depends on
  int write_count;                // writes come first among the uses
  int sampled_along;              // a leaf of positions along which loads at computed places run, or -1
  ING_LIST(ing_group *) needs;
  int segment;
  bool visited, is_hoisted;
};

typedef struct ing_size_read {
  ing_value *value;
  int buffer;
  ing_group *writer;
} ing_size_read;

typedef struct ing_scheduler {
  ing_graph *graph;
  ing_arena *arena;
  const ing_schedule_traits *traits;
  ing_schedule *schedule;
  ing_value *values;              // by node id
  ING_LIST(ing_group *) stamped;  // by stamp; NULL where a group has moved on
  int symbol_limit, group_count;
  ING_LIST(ing_size_read) sizes;  // by symbol
  ING_LIST(ing_group *) output_writers;
} ing_scheduler;

static inline ing_value *ing_value_of(const ing_scheduler *s, const ing_node *node) { return &s->values[node->id]; }
static inline bool ing_value_is_empty(const ing_value *value) { return ing_dim_is(value->count, 0); }
static inline int ing_later(int a, int b) { return a > b ? a : b; }

// forms.c

void ing_describe_values(ing_scheduler *s);
// Returns false for a view at the end of so many that it has to be a map.
bool ing_follow_view(ing_scheduler *s, ing_value *value);
// The form of an expression over a node's inputs and positions in `shape`. Places the inputs that it does not inline.
ing_form ing_form_of(ing_scheduler *s, const ing_node *node, const ing_expr *expr, const ing_shape *shape);
ing_form ing_form_of_pad(ing_scheduler *s, const ing_node *node);
ing_form ing_form_of_elements(ing_scheduler *s, const ing_value *value);
bool ing_form_of_concat(ing_scheduler *s, const ing_value *value, ing_form *out_form);
// The form of a node's elements, with its map inlined if it floats, whatever that costs.
ing_form ing_form_of_input(ing_scheduler *s, const ing_value *input, const ing_remap *remap);
// Adds a leaf unless it is there, and returns its slot.
int ing_add_leaf(ing_arena *arena, ing_leaf_list *leaves, const ing_leaf *leaf);
// Replaces each ING_X_ARG that has an entry in `values`, and moves the other reads to their entries in `slots`.
const ing_expr *ing_replace_reads(const ing_expr *expr, const ing_expr *const *values, const int *slots);
// A primitive's result as its node holds it. As with maps, rounding to a 16-bit float is left to the store.
const ing_expr *ing_result_of(const ing_node *node, int slot);
bool ing_form_is_cheap(const ing_form *form, ing_dim count, const ing_leaf **out_large_leaf);
// Whether a leaf has each element of its base once. The second order is the base's.
bool ing_leaf_is_whole(const ing_leaf *leaf, ing_reorder *out_reorder);

// fuse.c
void ing_fuse(ing_scheduler *s);
void ing_place_value(ing_scheduler *s, ing_value *value);  // gives a floating map a group
// The same, in the group of another map that `user` reads if it can, so that the user can join them both.
void ing_place_beside(ing_scheduler *s, ing_value *value, const ing_form *user);
void ing_stamp(ing_scheduler *s, ing_group *group);
// Makes a form part of a group, and returns its expression in terms of the group's leaves.
const ing_expr *ing_absorb(ing_scheduler *s, ing_group *group, const ing_form *form, const ing_remap *to_group,
                           ing_cover cover);
void ing_add_member(ing_scheduler *s, ing_group *group, ing_value *value, const ing_expr *expr,
                    const ing_layout *position, bool per_row);

// anchors.c
void ing_start_anchor(ing_scheduler *s, ing_value *value);
void ing_start_concat(ing_scheduler *s, ing_value *value);
// The order in memory that goes best with a form's largest input. `shape` may be NULL.
bool ing_natural_of_form(const ing_form *form, const ing_shape *shape, ing_layout *out_layout);

// storage.c
void ing_store_all(ing_scheduler *s);

// space.c
ing_group *ing_new_group(ing_scheduler *s, ing_task_kind kind, ing_dim outer, ing_dim inner, const ing_shape *fixed);
// How a layout would be reached from a group's space, once that is cut as the layout needs.
typedef struct ing_fit {
  ing_access access;
  bool has_lead;
  int outer_rank, lead_rank;
  int first[ING_MAX_RANK + 1];  // where each leading axis of the space starts in the access
} ing_fit;
// A dense layout always fits.
bool ing_try_fit(const ing_group *group, const ing_layout *layout, ing_cover cover, const ing_shape *tail,
                 ing_fit *out_fit);
ing_use *ing_add_use(ing_scheduler *s, ing_group *group, const ing_fit *fit, const ing_place *place);
// Whether some axes, taken in the order of their strides, can be counted through as one.
bool ing_axes_merge_when_sorted(const ing_access *access, int first, int end);
ing_task ing_finish_task(ing_scheduler *s, ing_group *group);

// order.c
void ing_emit_tasks(ing_scheduler *s);
