// The memory that holds a program's constants, and the work of filling it.
//
// Each item has a key, made of the constant that it comes from and the way in which it is packed. So an item that
// several steps or stages use is made once, and one that came with the engine's file is not made at all. Such an item
// may hold any bytes: it must hold no offsets or counts that a kernel trusts.
#pragma once

#include "cpu/step.h"

// A way of packing: its name, and every number besides the view that the result depends on.
#define ING_CPU_WAY(name, ...) \
  ing_key_add(ing_key_add_text((ing_key){0}, name), (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}))

// Extends a way with one more view of a constant.
ing_key ing_cpu_add_view(ing_cpu_planner *planner, ing_key way, const ing_cpu_view *view);
// Sets the view's `constant`. This may have to read the engine's file, and to fold.
void ing_cpu_read_constant(ing_cpu_planner *planner, ing_cpu_view *view);

// Finds the memory for a view of a constant, packed in this way; it is aligned to 64 bytes. Returns true if the memory
// is new and cleared. The view has then been read, and the caller must fill the memory, at once or as a chore.
bool ing_cpu_claim_weights(ing_cpu_planner *planner, ing_cpu_view *view, ing_key way, int64_t bytes, char **out_memory);
// Remembers, in the same manner, the answer to a question about a constant's values: a truth value, or up to 8 flags.
// `test` is given a view that has been read.
int ing_cpu_test_constant(ing_cpu_planner *planner, const ing_cpu_view *view, ing_key question,
                          int (*test)(const ing_cpu_view *view, const void *state), const void *state);

// Leaves the parts to be done later, on any thread, but before anything is bound. `state` must outlive the call.
void ing_cpu_postpone(ing_cpu_planner *planner, void (*run)(const void *state, int64_t part), const void *state,
                      int64_t parts);
// Unless they are the last, chores wait until there are enough to share between the threads.
void ing_cpu_do_chores(ing_cpu_planner *planner, bool are_last);

// Two processors and builds of Ingot that give the same key make the same items.
ing_key ing_cpu_packing_key(const ing_cpu_kernels *kernels);
