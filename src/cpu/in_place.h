// Lets a scatter update its data where it lies, and a quantised layer write over its residual.
#pragma once

#include "schedule/schedule.h"

// Returns, for each buffer, the one whose memory it uses, and changes the schedule's lifetimes to match. Every step
// must have been planned, since planners both read and lengthen those lifetimes.
const int *ing_cpu_share_buffers(ing_schedule *schedule);
