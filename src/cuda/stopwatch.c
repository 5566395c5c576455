// Times groups of calls by kernels that read the GPU's clock.
#include "cuda/stopwatch.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

// Stamps before the first group's, and after the last one's. The first holds the GPU until the host has handed over
// the whole graph. Those at the end show what a stamp costs.
enum { LEADING_STAMPS = 1, TRAILING_STAMPS = 4, LINGER_NS_PER_CALL = 3000, LINGER_NS_PER_GRAPH = 15000 };

typedef struct stamp_params {
  uint64_t *time;
  uint64_t linger;
} stamp_params;

static int stamp_count(int group_count) { return LEADING_STAMPS + group_count + 1 + TRAILING_STAMPS; }

size_t ing_stopwatch_bytes(int group_count) { return (size_t)stamp_count(group_count) * sizeof(uint64_t); }

static ing_status run_once(const ing_cuda_device *device, ing_call *calls, int count, void *stream) {
  ing_call_graph graph;
  ing_status status = ing_create_call_graph(device, calls, count, NULL, &graph);
  status = status ? status : ING_CU(device, "uploading a graph", graph_upload, graph.executable, stream);
  status = status ? status : ING_CU(device, "launching a graph", graph_launch, graph.executable, stream);
  status = status ? status : ING_CU(device, "running on the GPU", stream_wait, stream);
  ing_destroy_call_graph(device, &graph);
  return status;
}

static ing_status read_times(const ing_cuda_device *device, const void *times, uint64_t *host, int group_count,
                             void *stream, float *out_us) {
  ING_TRY(ING_CU(device, "reading times", copy_to_host, host, times, ing_stopwatch_bytes(group_count), stream));
  ING_TRY(ING_CU(device, "reading times", stream_wait, stream));
  const uint64_t *starts = host + LEADING_STAMPS;
  const double stamp_ns = (double)(starts[group_count + TRAILING_STAMPS] - starts[group_count]) / TRAILING_STAMPS;
  for (int g = 0; g < group_count; g++) {
    out_us[g] = (float)fmax(0, 1e-3 * ((double)(starts[g + 1] - starts[g]) - stamp_ns));
  }
  return ING_OK;
}

ing_status ing_time_groups(const ing_cuda_device *device, void *stamp, void *times, const ing_call *calls,
                           const int *ends, int group_count, void *stream, float *out_us) {
  const int stamps = stamp_count(group_count);
  const int total = stamps + (group_count ? ends[group_count - 1] : 0);
  ing_call *all = ing_calloc((size_t)total, sizeof(*all));
  stamp_params *params = ing_calloc((size_t)stamps, sizeof(*params));
  uint64_t *host = ing_calloc((size_t)stamps, sizeof(*host));
  ing_status status = all && params && host ? ING_OK : ing_out_of_memory();
  for (int s = 0, next = 0; !status && s < stamps; s++) {
    params[s] = (stamp_params){(uint64_t *)times + s, s == 0 ? (uint64_t)total * LINGER_NS_PER_CALL : 0};
    all[s + next] = (ing_call){.node = {stamp, {1, 1, 1}, {1, 1, 1}}, .params = &params[s]};
    const int group = s - LEADING_STAMPS;
    for (; group >= 0 && group < group_count && next < ends[group]; next++) {
      all[s + next + 1] = calls[next];
    }
  }
  status = status ? status : run_once(device, all, total, stream);
  status = status ? status : read_times(device, times, host, group_count, stream, out_us);
  ing_free(all);
  ing_free(params);
  ing_free(host);
  return status;
}

static ing_status issue_stamp(const ing_cuda_device *device, void *stamp, stamp_params params, void *stream) {
  return ing_issue_call(device, &(ing_call){.node = {stamp, {1, 1, 1}, {1, 1, 1}}, .params = &params}, false, stream);
}

static ing_status run_graphs(const ing_cuda_device *device, void *stamp, uint64_t *times, void *const *executables,
                             int count, void *stream) {
  ING_TRY(issue_stamp(device, stamp, (stamp_params){times, (uint64_t)count * LINGER_NS_PER_GRAPH}, stream));
  for (int i = 0; i < count; i++) {
    ING_TRY(issue_stamp(device, stamp, (stamp_params){times + i}, stream));
    ING_TRY(ING_CU(device, "launching a graph", graph_launch, executables[i], stream));
  }
  return issue_stamp(device, stamp, (stamp_params){times + count}, stream);
}

ing_status ing_time_graphs(const ing_cuda_device *device, void *stamp, void *times, void *const *executables, int count,
                           void *stream, float *out_us) {
  const size_t bytes = ((size_t)count + 1) * sizeof(uint64_t);
  uint64_t *host = ing_calloc(1, bytes);
  ing_status status = host ? run_graphs(device, stamp, times, executables, count, stream) : ing_out_of_memory();
  status = status ? status : ING_CU(device, "reading times", copy_to_host, host, times, bytes, stream);
  status = status ? status : ING_CU(device, "running on the GPU", stream_wait, stream);
  for (int i = 0; !status && i < count; i++) {
    out_us[i] = (float)(1e-3 * (double)(host[i + 1] - host[i]));
  }
  ing_free(host);
  return status;
}

static int compare_times(const void *left, const void *right) {
  const float a = *(const float *)left, b = *(const float *)right;
  return (a > b) - (a < b);
}

void ing_sort_times(float *times, int count) { qsort(times, (size_t)count, sizeof(*times), compare_times); }
