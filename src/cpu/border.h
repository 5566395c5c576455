// Maps that only put a border of one value round a tensor of bytes, as quantised convolutions need for a zero point.
#pragma once

#include "cpu/step.h"

// Adds the task's phase if it is such a map. `extents` are those of its space, and none is 0.
bool ing_cpu_bind_border(ing_cpu_binder *binder, const ing_task *task, const int64_t *extents);
