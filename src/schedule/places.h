// The places where tensors lie, and the ways to make new ones.
#pragma once

#include "schedule/scheduler.h"

// A piece of a concat that has yet to be written.
typedef struct ing_errand {
  const ing_value *piece;
  ing_place to;
} ing_errand;

typedef struct ing_storer {
  ing_scheduler *s;
  int now;  // the stamp of the group that is asking
  ING_LIST(ing_errand) errands;
  bool is_running_errands;
  ing_table copies;
} ing_storer;

ing_dtype ing_place_dtype(const ing_storer *st, const ing_place *place);
int ing_add_buffer(ing_storer *st, ing_buffer buffer);
int ing_add_temporary(ing_storer *st, ing_dtype dtype, ing_dim count, const ing_value *value);
int ing_add_overflow_fault(ing_storer *st, const ing_node *node, const char *what, ing_dtype dtype);
int ing_storage_fault(ing_storer *st, ing_value *value);
void ing_add_need(ing_storer *st, ing_group *group, ing_group *needed);
// Copies into new memory with this layout, unless that has been done before.
ing_place ing_copy_to_new(ing_storer *st, const ing_place *from, ing_place to, ing_dtype dtype, ing_dim size,
                          const ing_value *subject);
bool ing_is_full_width(const ing_storer *st, const ing_value *value, const ing_place *place);
void ing_remember_place(ing_storer *st, ing_value *value, ing_place place, ing_group *writer);
// The same for a place that is laid out over views of the value.
ing_group *ing_write_leaf(ing_storer *st, const ing_leaf *leaf, ing_place to);
// Stores a value as suits its producer. That cannot fail for the first place that holds all of its bits.
void ing_write_naturally(ing_storer *st, ing_value *value, ing_dtype dtype, int fault);
bool ing_is_produced(const ing_value *value);
// Gives a value its first place if that is settled already: a constant's data, or a slice of a concat to come.
void ing_settle(ing_storer *st, ing_value *value);
// Some memory that holds a leaf, in any layout.
ing_place ing_find_anywhere(ing_storer *st, const ing_leaf *leaf);
// Puts a node's elements in a given place, and returns the group after which they are there.
ing_group *ing_deliver(ing_storer *st, const ing_value *value, const ing_place *to);
