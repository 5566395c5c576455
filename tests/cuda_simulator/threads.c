// Runs a grid of CUDA threads as coroutines.
#include "threads.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { STACK_BYTES = 1 << 17, MAX_CLUSTER = 16, MAX_WARPS = 32 };

typedef struct barrier {
  unsigned members, arrived, generation;
} barrier;

typedef struct warp {
  barrier barrier;
  uint32_t words[2][32][8];
} warp;

typedef struct coroutine {
  simulated_thread thread;
  ucontext_t context;
  char *stack;
  const barrier *awaited;
  unsigned generation;
  bool started, done;
} coroutine;

static struct {
  ucontext_t scheduler;
  simulated_kernel *kernel;
  const void *params;
  barrier cluster, blocks[MAX_CLUSTER];
  warp warps[MAX_CLUSTER][MAX_WARPS];
  coroutine *all;
  unsigned count, next;
  char *spare_stacks[MAX_CLUSTER * MAX_WARPS * 32];
  int spare_count;
  uint64_t clock;
} state;

static coroutine *current(void) { return (coroutine *)the_gpu.current; }
static warp *current_warp(void) { return &state.warps[the_gpu.current->rank][the_gpu.current->thread.x / 32]; }

static void open_if_full(barrier *b) {
  if (b->arrived > 0 && b->arrived >= b->members) {
    b->arrived = 0;
    b->generation++;
  }
}

static unsigned arrive(barrier *b) {
  const unsigned generation = b->generation;
  b->arrived++;
  open_if_full(b);
  return generation;
}

static void wait_for(const barrier *b, unsigned generation) {
  coroutine *self = current();
  if (b->generation == generation) {
    self->awaited = b;
    self->generation = generation;
    swapcontext(&self->context, &state.scheduler);
    self->awaited = NULL;
  }
}

static void block_barrier(void) {
  barrier *b = &state.blocks[the_gpu.current->rank];
  wait_for(b, arrive(b));
}

static void cluster_barrier(void) { wait_for(&state.cluster, arrive(&state.cluster)); }

static const uint32_t (*exchange(const uint32_t *words, int count))[8] {
  warp *w = current_warp();
  uint32_t(*side)[8] = w->words[w->barrier.generation % 2];
  memcpy(side[the_gpu.current->thread.x % 32], words, (size_t)count * sizeof(*words));
  wait_for(&w->barrier, arrive(&w->barrier));
  return (const uint32_t(*)[8])side;
}

static uint64_t nanoseconds(void) { return state.clock += 1000; }

simulated_gpu the_gpu = {NULL, block_barrier, cluster_barrier, exchange, nanoseconds};

// A thread that ends without waiting leaves its stack to the next one, which saves two switches.
static void run_threads(void) {
  for (;;) {
    coroutine *self = current();
    self->started = true;
    state.kernel(state.params);
    self->done = true;
    barrier *const left[] = {&state.cluster, &state.blocks[self->thread.rank], &current_warp()->barrier};
    for (int i = 0; i < 3; i++) {
      left[i]->members--;
      open_if_full(left[i]);
    }
    if (state.next == state.count || state.all[state.next].started) {
      state.spare_stacks[state.spare_count++] = self->stack;
      setcontext(&state.scheduler);
    }
    state.all[state.next].stack = self->stack;
    the_gpu.current = &state.all[state.next++].thread;
  }
}

static void resume(coroutine *c) {
  if (!c->started) {
    c->stack = state.spare_count ? state.spare_stacks[--state.spare_count] : malloc(STACK_BYTES);
    getcontext(&c->context);
    c->context.uc_stack = (stack_t){.ss_sp = c->stack, .ss_size = STACK_BYTES};
    makecontext(&c->context, run_threads, 0);
  }
  the_gpu.current = &c->thread;
  swapcontext(&state.scheduler, &c->context);
}

static void run_cluster(void) {
  for (bool unfinished = true; unfinished;) {
    bool moved = false;
    unfinished = false;
    for (state.next = 0; state.next < state.count;) {
      coroutine *c = &state.all[state.next++];
      if (!c->done && (!c->awaited || c->awaited->generation != c->generation)) {
        resume(c);
        moved = true;
      }
    }
    for (unsigned i = 0; i < state.count; i++) {
      unfinished |= !state.all[i].done;
    }
    if (unfinished && !moved) {
      fprintf(stderr, "simulated GPU: threads wait at different barriers\n");
      abort();
    }
  }
}

void simulate_launch(simulated_kernel *kernel, const void *params, const unsigned grid[3], unsigned threads,
                     unsigned cluster, unsigned shared_bytes) {
  const unsigned pitch = (shared_bytes + 1023) / 1024 * 1024 + 1024;
  char *shared = aligned_alloc(1024, (size_t)pitch * cluster);
  state.kernel = kernel;
  state.params = params;
  state.count = threads * cluster;
  state.all = malloc(state.count * sizeof(coroutine));
  for (unsigned first = 0; first < grid[0] * grid[1] * grid[2]; first += cluster) {
    memset(shared, 0xff, (size_t)pitch * cluster);
    state.cluster = (barrier){.members = state.count};
    for (unsigned i = 0; i < state.count; i++) {
      const unsigned rank = i / threads;
      const unsigned thread = i % threads;
      const unsigned block = first + rank;
      coroutine *c = &state.all[i];
      c->thread = (simulated_thread){{thread, 0, 0},
                                     {block % grid[0], block / grid[0] % grid[1], block / grid[0] / grid[1]},
                                     {threads, 1, 1},
                                     {grid[0], grid[1], grid[2]},
                                     shared + (size_t)rank * pitch,
                                     rank,
                                     pitch};
      c->awaited = NULL;
      c->started = c->done = false;
      state.blocks[rank] = (barrier){.members = threads};
      state.warps[rank][thread / 32].barrier = (barrier){.members = thread % 32 + 1};
    }
    run_cluster();
    state.clock += 100;
  }
  free(state.all);
  free(shared);
}
