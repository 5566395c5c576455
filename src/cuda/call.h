// A call is a launch with its grid and parameters worked out. Calls are issued one by one, or joined in a graph.
// Whatever here reaches the driver needs the context to be current.
#pragma once

#include "cuda/device.h"
#include "cuda/launch.h"

typedef struct ing_call {
  ing_cu_kernel_node node;
  unsigned cluster[3];
  void *params;                  // aligned to 64 bytes
  const ing_launch *in_library;  // or NULL: the launch, if it is a vendor's call, for which `node` is of no use
} ing_call;

// What a launch's parameters are worked out from.
typedef struct ing_call_context {
  const ing_cuda_device *device;
  const int64_t *symbols;  // NULL for the typical values
  void *fault_word;
  const void *const *fault_sites;  // a fault is reported as the address of its entry
  char *(*address)(const void *state, const ing_memory *memory);
  const void *state;
} ing_call_context;

// The arena aligns blocks of 256 bytes and more as tensor maps need.
static inline void *ing_new_params(ing_arena *arena, const ing_launch *launch) {
  return ing_arena_alloc(arena, 1, launch->params->size < 256 ? 256 : launch->params->size);
}

bool ing_launch_is_empty(const ing_launch *launch, const int64_t *symbols);

// Fills in everything but the addresses; and then those, which may be done again.
ing_status ing_prepare_call(const ing_call_context *context, const ing_launch *launch, void *params,
                            ing_call *out_call);
ing_status ing_address_call(const ing_call_context *context, const ing_launch *launch, const ing_call *call);

// With `early`, the call may start while the kernel before it on the stream still runs.
ing_status ing_issue_call(const ing_cuda_device *device, ing_call *call, bool early, void *stream);

// For a call that is in a library: see ing_check_library_call.
ing_status ing_check_call(ing_cuda_device *device, const ing_call *call, void *stream);

typedef struct ing_call_graph {
  void *graph, *executable;
  void **nodes;
} ing_call_graph;

// Bit k of after[i] makes call i wait for call i - 1 - k. With no `after`, each call waits for the one before.
// Whether or not this succeeds, the graph is to be destroyed.
ing_status ing_create_call_graph(const ing_cuda_device *device, ing_call *calls, int count, const uint64_t *after,
                                 ing_call_graph *out_graph);
// Not for a call that is in a library.
ing_status ing_patch_call_graph(const ing_cuda_device *device, const ing_call_graph *graph, int index, ing_call *call);
void ing_destroy_call_graph(const ing_cuda_device *device, ing_call_graph *graph);  // takes {0}, and leaves {0}
