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

int ing_add_buffer(ing_storer *st, ing_buffer buffer);
int ing_add_temporary(ing_storer *st, ing_dtype dtype, ing_dim count, const ing_value *value);
int ing_add_overflow_fault(ing_storer *st, const ing_node *node, const char *what, ing_dtype dtype);
int ing_storage_fault(ing_storer *st, ing_value *value);  // -1 unless the value is stored narrower than it is
void ing_add_need(ing_storer *st, ing_group *group, ing_group *needed);

ing_dtype ing_place_dtype(const ing_storer *st, const ing_place *place);
bool ing_is_produced(const ing_value *value);  // by a group or a concat, rather than given
// Whether a place holds as many of a value's bits as any user may ask for.
bool ing_is_full_width(const ing_storer *st, const ing_value *value, const ing_place *place);
void ing_remember_place(ing_storer *st, ing_value *value, ing_place place, ing_group *writer);

// Gives a value its first place if that is settled already: a constant's data, or a slice of a concat to come.
void ing_settle(ing_storer *st, ing_value *value);
// Has a leaf's producer write it to a place. Returns the group that does, or NULL, and then nothing has changed.
ing_group *ing_write_leaf(ing_storer *st, const ing_leaf *leaf, ing_place to);
// Stores a value as suits its producer. That cannot fail for its first place of full width.
void ing_write_naturally(ing_storer *st, ing_value *value, ing_dtype dtype, int fault);
// Some memory that holds a leaf, in any layout.
ing_place ing_find_anywhere(ing_storer *st, const ing_leaf *leaf);
// Puts a node's elements in a given place, by a copy if need be, and returns the group after which they are there.
ing_group *ing_deliver(ing_storer *st, const ing_value *value, const ing_place *to);
// Copies into a new temporary of `size` elements that is laid out like `to`, unless that has been done before.
ing_place ing_copy_to_new(ing_storer *st, const ing_place *from, ing_place to, ing_dtype dtype, ing_dim size,
                          const ing_value *subject);
