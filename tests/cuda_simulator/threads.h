// What a simulated kernel asks of the simulated GPU. Each CUDA thread is a coroutine, which runs until it has to wait.
#pragma once

#include <stdint.h>

typedef struct simulated_index {
  unsigned x, y, z;
} simulated_index;

typedef struct simulated_thread {
  simulated_index thread, block, block_size, grid_size;
  char *shared;                 // the block's dynamic shared memory
  unsigned rank, shared_bytes;  // in the cluster; from one block's shared memory to the next
} simulated_thread;

typedef struct simulated_gpu {
  simulated_thread *current;
  void (*block_barrier)(void);
  void (*cluster_barrier)(void);
  // Every lane of the warp gives some words, and gets to see those of all lanes.
  const uint32_t (*(*exchange)(const uint32_t *words, int count))[8];
  uint64_t (*nanoseconds)(void);
} simulated_gpu;

typedef void simulated_kernel(const void *params);

#ifndef __cplusplus
extern simulated_gpu the_gpu;

// Runs one cluster after another. Aborts, with a message, if threads wait for one another for ever.
void simulate_launch(simulated_kernel *kernel, const void *params, const unsigned grid[3], unsigned threads,
                     unsigned cluster, unsigned shared_bytes);
#endif
