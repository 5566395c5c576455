// Which launches must wait for which, given where their buffers lie.
#pragma once

#include "cuda/launch.h"

// Sets the `after` of ing_create_call_graph. `out_after` has room for twice `count` entries; the rest are scratch.
void ing_order_launches(const ing_launch *const *launches, int count, const int64_t *symbols, void *const *buffers,
                        uint64_t *out_after);
