// Watches the library's heap, and refuses allocations on request. The linker routes base/memory.h's calls through here.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct watched_heap {
  _Atomic long allocations;  // asked for so far
  _Atomic long live_blocks;
  _Atomic size_t live_bytes;
  long refused;        // the allocation of this number fails; -1 for none
  bool counts_arenas;  // each piece of an arena is an allocation too, since any of them may be the one to need a chunk
  size_t most_bytes;   // that may be live; 0 for no limit
} watched_heap;

extern watched_heap heap;
