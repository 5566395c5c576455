// Works out a launch's parameters, and hands it to the driver.
#include "cuda/call.h"

#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "cuda/modules.h"
#include "cuda/vendor/vendor.h"
#include "schedule/access.h"

static int64_t grid_extent(const ing_launch *launch, int axis, const int64_t *symbols) {
  return launch->grid[axis] ? ing_dim_at(launch->grid[axis], symbols) : 1;
}

bool ing_launch_is_empty(const ing_launch *launch, const int64_t *symbols) {
  return grid_extent(launch, 0, symbols) <= 0 || grid_extent(launch, 1, symbols) <= 0 ||
         grid_extent(launch, 2, symbols) <= 0;
}

// The Divisor of kernels/common.cuh: its multiplier in the low half, and its shift in the high one.
static uint64_t prepare_divisor(int64_t divisor) {
  const uint64_t d = divisor < 1 ? 1 : divisor > INT32_MAX ? (uint64_t)INT32_MAX + 1 : (uint64_t)divisor;
  const int shift = d == 1 ? 0 : 64 - __builtin_clzll(d - 1);
  return (((UINT64_C(1) << (31 + shift)) + d - 1) / d) | (uint64_t)shift << 32;
}

static void set_value(const ing_call_context *context, const ing_launch *launch, const ing_member *member,
                      char *params) {
  uint64_t value = 0;
  switch (member->kind) {
    case ING_MEMBER_FAULT: value = (uintptr_t)context->fault_word; break;
    case ING_MEMBER_FAULT_SITE: value = (uintptr_t)context->fault_sites + member->fault * sizeof(void *); break;
    case ING_MEMBER_BACKWARDS: value = launch->params->runs_backwards; break;
    case ING_MEMBER_DIVISOR: value = prepare_divisor(ing_dim_at(member->dim, context->symbols)); break;
    default: value = (uint64_t)ing_dim_at(member->dim, context->symbols); break;
  }
  memcpy(params + member->offset, &value, member->kind >= ING_MEMBER_DIM ? 4 : 8);
}

ing_status ing_prepare_call(const ing_call_context *context, const ing_launch *launch, void *params,
                            ing_call *out_call) {
  *out_call = (ing_call){.node = {.function = launch->library ? NULL : launch->params->module->function,
                                  .block = {(unsigned)launch->threads, 1, 1},
                                  .shared_bytes = (unsigned)launch->shared_bytes},
                         .params = params,
                         .in_library = launch->library ? launch : NULL};
  for (int axis = 0; axis < 3; axis++) {
    const int64_t extent = grid_extent(launch, axis, context->symbols);
    const int64_t limit = axis == 0 ? INT32_MAX : UINT16_MAX;
    if (extent > limit) {
      return ing_with_remedy(
          ing_error(ING_LIMIT, "a kernel needs %" PRId64 " blocks along one axis, and the limit is %" PRId64, extent,
                    limit),
          "run smaller inputs, or fewer at a time");
    }
    out_call->node.grid[axis] = (unsigned)extent;
    out_call->cluster[axis] = launch->cluster[axis] ? (unsigned)launch->cluster[axis] : 1;
  }
  for (int i = 0; i < launch->params->members.count; i++) {
    if (!ing_member_has_memory(&launch->params->members.items[i])) {
      set_value(context, launch, &launch->params->members.items[i], params);
    }
  }
  return ING_OK;
}

static int tensor_type(const ing_tensor_map *map) {
  switch (ing_dtype_size(map->dtype)) {
    case 1: return ING_CU_TENSOR_U8;
    case 2: return ING_CU_TENSOR_U16;
    case 4: return map->round_to_tf32 ? ING_CU_TENSOR_TF32 : ING_CU_TENSOR_U32;
    default: return ING_CU_TENSOR_U64;
  }
}

static ing_status encode_tensor_map(const ing_call_context *context, const ing_tensor_map *map, void *address,
                                    uint64_t *out) {
  const ing_cuda_device *device = context->device;
  const uint64_t size = ing_dtype_size(map->dtype);
  uint64_t extents[5];
  uint64_t strides[5];
  uint32_t box[5];
  uint32_t steps[5];
  int corners[2][3] = {{0}};
  uint64_t span = size;
  for (int k = 0; k < map->rank; k++) {
    // The driver refuses an empty tensor, which no kernel would read.
    const int64_t extent = ing_dim_at(map->extents[k], context->symbols);
    extents[k] = extent > 0 ? (uint64_t)extent : 1;
    strides[k] = k > 0 ? (uint64_t)ing_dim_at(map->strides[k], context->symbols) * size : size;
    box[k] = (uint32_t)map->box[k];
    steps[k] = map->element_strides[k] ? (uint32_t)map->element_strides[k] : 1;
    span += (extents[k] - 1) * strides[k];
  }
  for (int k = 0; map->im2col && k < map->rank - 2; k++) {
    corners[0][k] = (int)ing_dim_at(map->lower_corner[k], context->symbols);
    corners[1][k] = (int)ing_dim_at(map->upper_corner[k], context->symbols);
  }
  static const int swizzles[] = {0, ING_CU_SWIZZLE_32, ING_CU_SWIZZLE_64, 0, ING_CU_SWIZZLE_128};
  static const char *const doing = "describing a tensor to the copy engine";
  const int swizzle = swizzles[map->swizzle / 32];
  ING_TRY(map->im2col
              ? ING_CU(device, doing, encode_im2col, out, tensor_type(map), map->rank, address, extents, strides + 1,
                       corners[0], corners[1], box[0], box[1], steps, 0, swizzle, ING_CU_PROMOTE_128, 0)
              : ING_CU(device, doing, encode_tiled, out, tensor_type(map), map->rank, address, extents, strides + 1,
                       box, steps, 0, swizzle, ING_CU_PROMOTE_128, 0));
  // Drivers up to 13.1 set a bit that makes the engine fault near the end of a tensor of under 128 KiB.
  if (device->driver_version <= 13010 && span < 128 << 10) {
    out[1] &= ~(UINT64_C(1) << 21);
  }
  return ING_OK;
}

ing_status ing_address_call(const ing_call_context *context, const ing_launch *launch, const ing_call *call) {
  for (int i = 0; i < launch->params->members.count; i++) {
    const ing_member *member = &launch->params->members.items[i];
    if (!ing_member_has_memory(member)) {
      continue;
    }
    char *address = context->address(context->state, &member->memory);
    if (member->dim && address) {
      address += ing_dim_at(member->dim, context->symbols) * (int64_t)ing_dtype_size(member->dtype);
    }
    void *slot = (char *)call->params + member->offset;
    if (member->map) {
      ING_TRY(encode_tensor_map(context, member->map, address, slot));
    } else {
      memcpy(slot, (const void *)&address, sizeof(address));
    }
  }
  return ING_OK;
}

static bool has_cluster(const ing_call *call) { return call->cluster[0] * call->cluster[1] * call->cluster[2] > 1; }

static ing_cu_attribute cluster_attribute(const ing_call *call) {
  return (ing_cu_attribute){ING_CU_LAUNCH_CLUSTER, {call->cluster[0], call->cluster[1], call->cluster[2]}};
}

static void read_addresses(const ing_call *call, void *out_addresses[ING_ROLE_COUNT]) {
  for (ing_role role = 0; role < ING_ROLE_COUNT; role++) {
    const char *pointer = call->in_library->library->pointers[role];
    out_addresses[role] =
        pointer ? *(void **)((char *)call->params + ing_member_named(call->in_library, pointer)->offset) : NULL;
  }
}

static ing_status call_library(const ing_call *call, void *stream) {
  const ing_library_call *library = call->in_library->library;
  void *addresses[ING_ROLE_COUNT];
  read_addresses(call, addresses);
  return library->issue(library->state, addresses, stream);
}

ing_status ing_check_call(ing_cuda_device *device, const ing_call *call, void *stream) {
  void *addresses[ING_ROLE_COUNT];
  read_addresses(call, addresses);
  return ing_check_library_call(device, call->in_library->library, addresses, stream);
}

ing_status ing_issue_call(const ing_cuda_device *device, ing_call *call, bool early, void *stream) {
  static const char *const doing = "launching a kernel";
  if (call->in_library) {
    return call_library(call, stream);
  }
  const ing_cu_kernel_node *node = &call->node;
  ing_cu_attribute attributes[2];
  ing_cu_launch launch = {.shared_bytes = node->shared_bytes, .stream = stream, .attributes = attributes};
  if (early && device->overlaps_launches) {
    attributes[launch.attribute_count++] = (ing_cu_attribute){ING_CU_LAUNCH_EARLY, {1}};
  }
  if (has_cluster(call)) {
    attributes[launch.attribute_count++] = cluster_attribute(call);
  }
  if (launch.attribute_count == 0) {
    return ING_CU(device, doing, launch, node->function, node->grid[0], node->grid[1], node->grid[2], node->block[0], 1,
                  1, node->shared_bytes, stream, &call->params, NULL);
  }
  memcpy(launch.grid, node->grid, sizeof(launch.grid));
  memcpy(launch.block, node->block, sizeof(launch.block));
  return ING_CU(device, doing, launch_with, &launch, node->function, &call->params, NULL);
}

static ing_status capture_call(const ing_cuda_device *device, const ing_call *call, void *stream, void **out_graph) {
  static const char *const doing = "recording a library's kernels";
  ING_TRY(ING_CU(device, doing, capture_begin, stream, ING_CU_CAPTURE_RELAXED));
  const ing_status status = call_library(call, stream);
  const int result = device->driver.capture_end(stream, out_graph);
  return status ? status : ing_cuda_check(&device->driver, result, doing);
}

// What the library launches is recorded, and becomes a graph within the graph.
static ing_status add_library_node(const ing_cuda_device *device, void *graph, const ing_call *call,
                                   void *const *before, size_t count, void **out_node) {
  void *stream = NULL;
  void *recorded = NULL;
  ING_TRY(ING_CU(device, "creating a stream", stream_create, &stream, ING_CU_STREAM_NON_BLOCKING));
  ing_status status = capture_call(device, call, stream, &recorded);
  status =
      status ? status : ING_CU(device, "adding to a graph", graph_add_child, out_node, graph, before, count, recorded);
  if (recorded) {
    device->driver.graph_destroy(recorded);
  }
  device->driver.stream_destroy(stream);
  return status;
}

static ing_status add_node(const ing_cuda_device *device, ing_call_graph *graph, ing_call *calls, int index,
                           uint64_t after) {
  static const char *const doing = "adding a kernel to a graph";
  ing_call *call = &calls[index];
  const bool may_overlap = device->overlaps_launches && device->driver.graph_add_edges && !call->in_library;
  void *awaited[64];
  void *overlapped[64];
  size_t awaited_count = 0;
  size_t overlapped_count = 0;
  for (; after; after &= after - 1) {
    const int earlier = index - 1 - __builtin_ctzll(after);
    if (may_overlap && !calls[earlier].in_library) {
      overlapped[overlapped_count++] = graph->nodes[earlier];
    } else {
      awaited[awaited_count++] = graph->nodes[earlier];
    }
  }
  void **node = &graph->nodes[index];
  if (call->in_library) {
    return add_library_node(device, graph->graph, call, awaited, awaited_count, node);
  }
  call->node.parameters = &call->params;
  ING_TRY(ING_CU(device, doing, graph_add_kernel, node, graph->graph, awaited, awaited_count, &call->node));
  if (has_cluster(call)) {
    const ing_cu_attribute cluster = cluster_attribute(call);
    ING_TRY(ING_CU(device, doing, graph_node_set, *node, cluster.id, cluster.value));
  }
  const ing_cu_edge edge = {.from_port = ING_CU_PORT_PROGRAMMATIC, .type = ING_CU_EDGE_PROGRAMMATIC};
  for (size_t i = 0; i < overlapped_count; i++) {
    ING_TRY(ING_CU(device, doing, graph_add_edges, graph->graph, &overlapped[i], node, &edge, 1));
  }
  return ING_OK;
}

ing_status ing_create_call_graph(const ing_cuda_device *device, ing_call *calls, int count, const uint64_t *after,
                                 ing_call_graph *out_graph) {
  *out_graph = (ing_call_graph){.nodes = (void **)ing_calloc((size_t)count + 1, sizeof(void *))};
  if (!out_graph->nodes) {
    return ing_out_of_memory();
  }
  ING_TRY(ING_CU(device, "creating a graph", graph_create, &out_graph->graph, 0));
  for (int i = 0; i < count; i++) {
    ING_TRY(add_node(device, out_graph, calls, i, after ? after[i] : i > 0));
  }
  return ING_CU(device, "instantiating a graph", graph_instantiate, &out_graph->executable, out_graph->graph, 0);
}

ing_status ing_patch_call_graph(const ing_cuda_device *device, const ing_call_graph *graph, int index, ing_call *call) {
  call->node.parameters = &call->params;
  return ING_CU(device, "updating a graph", graph_patch, graph->executable, graph->nodes[index], &call->node);
}

void ing_destroy_call_graph(const ing_cuda_device *device, ing_call_graph *graph) {
  if (graph->executable && ing_cuda_context_lives(device)) {
    device->driver.graph_release(graph->executable);
  }
  if (graph->graph && ing_cuda_context_lives(device)) {
    device->driver.graph_destroy(graph->graph);
  }
  ing_free((void *)graph->nodes);
  *graph = (ing_call_graph){0};
}
