// Times groups of calls where they run: in one graph, each overlapping the one before.
//
// An event between two kernels costs more than a small kernel does, and stops them overlapping. So a kernel of one
// thread notes the time between groups instead, and what that kernel costs is measured too, and taken off.
#pragma once

#include "cuda/call.h"

#define ING_STAMP_SOURCE "#include \"stamp.cuh\"\n"

// Runs the calls once, and waits. Group g ends before call ends[g]. `stamp` is the function of ING_STAMP_SOURCE, and
// `times` is device memory of ing_stopwatch_bytes. The context must be current.
ing_status ing_time_groups(const ing_cuda_device *device, void *stamp, void *times, const ing_call *calls,
                           const int *ends, int group_count, void *stream, float *out_us);
size_t ing_stopwatch_bytes(int group_count);

// The same for whole graphs, which run one after another. Each time includes that of a stamp.
ing_status ing_time_graphs(const ing_cuda_device *device, void *stamp, void *times, void *const *executables, int count,
                           void *stream, float *out_us);

void ing_sort_times(float *times, int count);
