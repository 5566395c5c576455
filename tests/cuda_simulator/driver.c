// A stand-in for libcuda.so.1: one small sm_90 GPU whose work is done at once, on the host, one launch at a time.
//
// New memory holds NaN, and ends at a page that cannot be touched. A graph runs its latest ready node first, so that a
// missing edge shows as a wrong result.
#include "cuda/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "controls.h"
#include "threads.h"

enum { PAGE = 1 << 16, INVALID_VALUE = 1, MAX_EDGES = 64 };
#define MEMORY_BYTES ((size_t)4 << 30)

typedef struct module {
  simulated_kernel *kernel;
  size_t params_size;
  unsigned shared_limit;
} module;

typedef struct node {
  ing_cu_kernel_node launch;
  unsigned cluster;
  _Alignas(64) char params[4096];
  struct node *before[MAX_EDGES], *previous;
  int before_count;
  void (*work)(const void *params);  // a library's, in place of the launch
  bool done;
} node;

typedef struct graph {
  node *last;
} graph;

static pthread_mutex_t running = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local void *context, *capture;
static char the_context;
simulator_controls simulator = {.refused = -1};

static bool is_granted(void) {
  const bool granted = simulator.requests++ != simulator.refused;
  simulator.live_objects += granted;
  return granted;
}

static int give_back(void *object) {
  simulator.live_objects--;
  free(object);
  return 0;
}

#define DECLARE(member, symbol, required, parameters) int symbol parameters;
ING_CU_FUNCTIONS(DECLARE)

#define GIVE(out, value) \
  {                      \
    *(out) = (value);    \
    return 0;            \
  }
#define CREATE(out, value)                          \
  {                                                 \
    if (!is_granted()) return ING_CU_OUT_OF_MEMORY; \
    GIVE(out, value)                                \
  }
#define NOTHING \
  { return 0; }
#define UNUSED __attribute__((unused))

// clang-format off
int cuInit(UNUSED unsigned flags) NOTHING
int cuGetErrorName(UNUSED int result, const char **out) GIVE(out, "CUDA_ERROR_SIMULATED")
int cuGetErrorString(UNUSED int result, const char **out) GIVE(out, "refused by the simulator")
int cuDriverGetVersion(int *out) GIVE(out, 13000)
int cuDeviceGetCount(int *out) GIVE(out, 1)
int cuDeviceGet(int *out, int index) GIVE(out, index)
int cuDeviceGetName(char *out, int size, UNUSED int device) { return snprintf(out, size, "Simulated GPU") < 0; }
int cuDeviceTotalMem_v2(size_t *out, UNUSED int device) GIVE(out, MEMORY_BYTES)
int cuDevicePrimaryCtxRetain(void **out, UNUSED int device) GIVE(out, &the_context)
int cuCtxGetCurrent(void **out) GIVE(out, context)
int cuCtxGetDevice(int *out) GIVE(out, 0)
int cuCtxPushCurrent_v2(void *pushed) GIVE(&context, pushed)
int cuCtxPopCurrent_v2(UNUSED void **out) GIVE(&context, NULL)
int cuMemHostAlloc(void **out, size_t bytes, UNUSED unsigned flags) { return cuMemAlloc_v2(out, bytes); }
int cuMemFreeHost(void *memory) { return cuMemFree_v2(memory); }
int cuMemHostGetDevicePointer_v2(void **out, void *memory, UNUSED unsigned flags) GIVE(out, memory)
int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, UNUSED void *stream) { return !memmove(to, from, bytes); }
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, UNUSED void *stream) { return !memmove(to, from, bytes); }
int cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t bytes, UNUSED void *stream) { return !memmove(to, from, bytes); }
int cuMemcpy2DAsync_v2(const ing_cu_copy_2d *copy, UNUSED void *stream) {
  for (size_t row = 0; row < copy->rows; row++) {
    memmove((char *)copy->to.device + row * copy->to.pitch, (const char *)copy->from.device + row * copy->from.pitch, copy->width);
  }
  return 0;
}
int cuPointerGetAttributes(UNUSED unsigned count, UNUSED const int *which, UNUSED void *const *out, UNUSED const void *address) { return INVALID_VALUE; }
int cuStreamCreate(void **out, UNUSED unsigned flags) CREATE(out, &the_context)
int cuStreamDestroy_v2(UNUSED void *stream) { return give_back(NULL); }
int cuStreamSynchronize(UNUSED void *stream) NOTHING
int cuStreamWaitEvent(UNUSED void *stream, UNUSED void *event, UNUSED unsigned flags) NOTHING
int cuStreamIsCapturing(UNUSED void *stream, int *out) GIVE(out, 0)
int cuThreadExchangeStreamCaptureMode(UNUSED int *mode) NOTHING
int cuEventCreate(void **out, UNUSED unsigned flags) CREATE(out, calloc(1, sizeof(clock_t)))
int cuEventDestroy_v2(void *event) { return give_back(event); }
int cuEventRecord(void *event, UNUSED void *stream) GIVE((clock_t *)event, clock())
int cuEventSynchronize(UNUSED void *event) NOTHING
int cuEventElapsedTime(float *out, void *start, void *end) GIVE(out, 1e3F * (*(clock_t *)end - *(clock_t *)start) / CLOCKS_PER_SEC)
int cuModuleUnload(void *loaded) { return give_back(loaded); }
int cuModuleGetFunction(void **out, void *loaded, UNUSED const char *name) GIVE(out, loaded)
int cuTensorMapEncodeTiled(UNUSED void *map, UNUSED int type, UNUSED uint32_t rank, UNUSED void *address, UNUSED const uint64_t *dims, UNUSED const uint64_t *strides, UNUSED const uint32_t *box, UNUSED const uint32_t *steps, UNUSED int interleave, UNUSED int swizzle, UNUSED int promotion, UNUSED int fill) NOTHING
int cuTensorMapEncodeIm2col(UNUSED void *map, UNUSED int type, UNUSED uint32_t rank, UNUSED void *address, UNUSED const uint64_t *dims, UNUSED const uint64_t *strides, UNUSED const int *lower, UNUSED const int *upper, UNUSED uint32_t channels, UNUSED uint32_t pixels, UNUSED const uint32_t *steps, UNUSED int interleave, UNUSED int swizzle, UNUSED int promotion, UNUSED int fill) NOTHING
int cuGraphCreate(void **out, UNUSED unsigned flags) CREATE(out, calloc(1, sizeof(graph)))
int cuGraphKernelNodeSetAttribute(void *n, UNUSED int id, const void *value) GIVE(&((node *)n)->cluster, *(const unsigned *)value)
int cuGraphInstantiateWithFlags(void **out, void *g, UNUSED unsigned long long flags) CREATE(out, g)
int cuGraphUpload(UNUSED void *g, UNUSED void *stream) NOTHING
int cuGraphExecDestroy(UNUSED void *g) { return give_back(NULL); }
// clang-format on

int cuDeviceGetAttribute(int *out, int which, UNUSED int device) {
  static const int values[128] = {[ING_CU_CAPABILITY_MAJOR] = 9,        [ING_CU_SM_COUNT] = 8,
                                  [ING_CU_CLOCK_RATE] = 1000000,        [ING_CU_L2_SIZE] = 1 << 20,
                                  [ING_CU_MEMORY_CLOCK_RATE] = 1000000, [ING_CU_MEMORY_BUS_WIDTH] = 1024,
                                  [ING_CU_SHARED_PER_SM] = 228 << 10,   [ING_CU_SHARED_PER_BLOCK] = 227 << 10};
  GIVE(out, values[which])
}

int cuMemAlloc_v2(void **out, size_t bytes) {
  if (!context) return INVALID_VALUE;
  const size_t most = simulator.most_bytes ? simulator.most_bytes : MEMORY_BYTES;
  if (bytes > most || simulator.live_bytes > most - bytes || !is_granted()) return ING_CU_OUT_OF_MEMORY;
  bytes = (bytes + 255) / 256 * 256;
  const size_t open = (bytes + 2 * sizeof(size_t) + PAGE - 1) / PAGE * PAGE;
  char *start = mmap(NULL, open + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return give_back(NULL) + ING_CU_OUT_OF_MEMORY;
  simulator.live_bytes += open + PAGE;
  mprotect(start + open, PAGE, PROT_NONE);
  size_t *memory = memset(start + open - bytes, 0xff, is_hollow() ? 0 : bytes);
  memory[-1] = open - bytes;
  memory[-2] = open + PAGE;
  GIVE(out, memory)
}

int cuMemFree_v2(void *memory) {
  const size_t *header = memory;
  simulator.live_objects--;
  simulator.live_bytes -= header[-2];
  return munmap((char *)memory - header[-1], header[-2]);
}

int cuMemsetD32Async(void *to, unsigned value, size_t count, UNUSED void *stream) {
  for (size_t i = 0; i < count; i++) {
    ((unsigned *)to)[i] = value;
  }
  return 0;
}

// An image is the size of a shared library, and then its bytes.
int cuModuleLoadData(void **out, const void *image) {
  if (!is_granted()) return ING_CU_OUT_OF_MEMORY;
  module *m = calloc(1, sizeof(*m));
  m->shared_limit = 48 << 10;
  if (is_hollow()) GIVE(out, m)
  size_t size = 0;
  memcpy(&size, image, sizeof(size));
  char path[] = "/tmp/ingot-kernel-XXXXXX";
  const int file = mkstemp(path);
  const bool written = file >= 0 && write(file, (const char *)image + sizeof(size), size) == (ssize_t)size;
  close(file);
  void *library = written ? dlopen(path, RTLD_NOW) : NULL;
  unlink(path);
  if (!library) return give_back(m) + INVALID_VALUE;
  m->kernel = (simulated_kernel *)dlsym(library, "simulated_entry");
  m->params_size = *(size_t *)dlsym(library, "simulated_params_size");
  *(simulated_gpu **)dlsym(library, "gpu") = &the_gpu;
  GIVE(out, m)
}

int cuFuncSetAttribute(void *function, int which, int value) {
  if (which == ING_CU_MAX_DYNAMIC_SHARED) {
    ((module *)function)->shared_limit = value;
  }
  return 0;
}

int cuGraphExecKernelNodeSetParams(UNUSED void *g, void *patched, const ing_cu_kernel_node *launch) {
  node *n = patched;
  n->launch = *launch;
  return !memcpy(n->params, launch->parameters[0], ((const module *)launch->function)->params_size);
}

static int run_node(const node *n) {
  if (n->work) {
    n->work(n->params);
    return 0;
  }
  const module *m = n->launch.function;
  if (!context || n->launch.block[0] > 1024 || n->launch.shared_bytes > m->shared_limit ||
      n->launch.grid[0] % n->cluster) {
    return INVALID_VALUE;
  }
  if (!m->kernel) return 0;
  pthread_mutex_lock(&running);
  simulate_launch(m->kernel, n->params, n->launch.grid, n->launch.block[0], n->cluster, n->launch.shared_bytes);
  pthread_mutex_unlock(&running);
  return 0;
}

int cuLaunchKernelEx(const ing_cu_launch *launch, void *function, void **parameters, UNUSED void **extra) {
  const unsigned *grid = launch->grid;
  node n = {.cluster = 1};
  for (unsigned i = 0; i < launch->attribute_count; i++) {
    n.cluster = launch->attributes[i].id == ING_CU_LAUNCH_CLUSTER ? launch->attributes[i].value[0] : n.cluster;
  }
  cuGraphExecKernelNodeSetParams(
      NULL, &n,
      &(ing_cu_kernel_node){
          function, {grid[0], grid[1], grid[2]}, {launch->block[0]}, launch->shared_bytes, parameters});
  return run_node(&n);
}

int cuLaunchKernel(void *function, unsigned x, unsigned y, unsigned z, unsigned threads, UNUSED unsigned threads_y,
                   UNUSED unsigned threads_z, unsigned shared_bytes, void *stream, void **parameters, void **extra) {
  return cuLaunchKernelEx(&(ing_cu_launch){{x, y, z}, {threads, 1, 1}, shared_bytes, stream}, function, parameters,
                          extra);
}

int cuGraphAddDependencies_v2(UNUSED void *g, void *const *from, void *const *to, UNUSED const ing_cu_edge *edges,
                              size_t count) {
  for (size_t i = 0; i < count; i++) {
    node *n = to[i];
    if (!is_hollow()) n->before[n->before_count++] = from[i];
  }
  return 0;
}

static node *add_node(graph *g, void *const *before, size_t count) {
  void *added = aligned_alloc(_Alignof(node), sizeof(node));
  *(node *)added = (node){.cluster = 1, .previous = g->last};
  for (size_t i = 0; i < count; i++) {
    cuGraphAddDependencies_v2(g, &before[i], &added, NULL, 1);
  }
  return g->last = added;
}

int cuGraphAddKernelNode(void **out, void *g, void *const *before, size_t count, const ing_cu_kernel_node *launch) {
  *out = add_node(g, before, count);
  return cuGraphExecKernelNodeSetParams(g, *out, launch);
}

// A capture holds one piece of a library's work.
int cuStreamBeginCapture_v2(UNUSED void *stream, UNUSED int mode) { return cuGraphCreate(&capture, 0); }

int cuStreamEndCapture(UNUSED void *stream, void **out) {
  *out = capture;
  GIVE(&capture, NULL)
}

static node *add_work(graph *g, void *const *before, size_t count, void (*work)(const void *), const void *state,
                      size_t size) {
  node *n = add_node(g, before, count);
  n->work = work;
  memcpy(n->params, state, size);
  return n;
}

int simulator_enqueue(void (*work)(const void *state), const void *state, size_t size) {
  if (!context) return INVALID_VALUE;
  if (capture) return !add_work(capture, NULL, 0, work, state, size);
  work(state);
  return 0;
}

int cuGraphAddChildGraphNode(void **out, void *g, void *const *before, size_t count, void *child) {
  const node *only = ((graph *)child)->last;
  GIVE(out, add_work(g, before, count, only->work, only->params, sizeof only->params))
}

static int run_after_predecessors(node *n) {
  int result = 0;
  for (int i = 0; !result && !n->done && i < n->before_count; i++) {
    result = run_after_predecessors(n->before[i]);
  }
  result = result || n->done ? result : run_node(n);
  n->done = true;
  return result;
}

int cuGraphLaunch(void *g, UNUSED void *stream) {
  int result = 0;
  for (node *n = ((graph *)g)->last; n; n = n->previous) {
    n->done = false;
  }
  for (node *n = ((graph *)g)->last; n && !result; n = n->previous) {
    result = run_after_predecessors(n);
  }
  return result;
}

int cuGraphDestroy(void *destroyed) {
  graph *g = destroyed;
  while (g->last) {
    node *n = g->last;
    g->last = n->previous;
    free(n);
  }
  return give_back(g);
}
