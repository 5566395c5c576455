// Brings the data of the next piece of work into the cache, a little at a time, while kernels do this one.
//
// Kernels read and write many short rows at once, which the processor's own prefetcher follows badly.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ING_CPU_MAX_FETCHES 64
#define ING_CPU_FETCH_THRESHOLD \
  (4600 << 10)  // a task that touches fewer bytes finds them in the last cache, and waits little

typedef struct ing_cpu_fetch {
  const char *row;
  int64_t rows, pitch, bytes;
  bool is_output;
} ing_cpu_fetch;

typedef struct ing_cpu_fetcher {
  const char *at, *end;  // what is left of the current row
  int64_t lines;         // in all
  int64_t pace;          // lines for each turn
  int next, count;
  bool is_output;  // the current row is asked for as this core's own, which spares a second request
  ing_cpu_fetch fetches[ING_CPU_MAX_FETCHES];
} ing_cpu_fetcher;

static inline void ing_cpu_restart_fetcher(ing_cpu_fetcher *fetcher) {
  fetcher->at = fetcher->end = NULL;
  fetcher->lines = fetcher->pace = fetcher->next = fetcher->count = 0;
}

// The addresses need not be valid.
static inline void ing_cpu_add_fetch(ing_cpu_fetcher *fetcher, const char *data, int64_t rows, int64_t pitch,
                                     int64_t bytes) {
  if (data && rows > 0 && bytes > 0 && fetcher->count < ING_CPU_MAX_FETCHES) {
    if (pitch >= 0 && pitch < bytes + 64) {
      bytes += (rows - 1) * pitch;
      rows = 1;
    }
    fetcher->fetches[fetcher->count++] = (ing_cpu_fetch){data, rows, pitch, bytes};
    fetcher->lines += rows * ((bytes + (((uintptr_t)data | (uintptr_t)pitch) % 64 ? 126 : 63)) / 64);
  }
}

static inline void ing_cpu_pace_fetcher(ing_cpu_fetcher *fetcher, int64_t turns) {
  fetcher->pace = turns > 0 ? (fetcher->lines + turns - 1) / turns : 0;
}

// Kernels call this once for each tile. The fetcher may be NULL.
static inline void ing_cpu_take_turn(ing_cpu_fetcher *fetcher) {
  if (!fetcher) {
    return;
  }
  const char *at = fetcher->at, *end = fetcher->end;
  for (int64_t left = fetcher->pace * 64; left > 0;) {
    if (at >= end) {
      if (fetcher->next == fetcher->count) {
        break;
      }
      ing_cpu_fetch *fetch = &fetcher->fetches[fetcher->next];
      at = fetch->row - (uintptr_t)fetch->row % 64;
      end = fetch->row + fetch->bytes;
      fetch->row += fetch->pitch;
      fetcher->is_output = fetch->is_output;
      fetcher->next += --fetch->rows == 0;
    }
    const char *stop = end - at < left ? end : at + left;
    left -= stop - at;
    for (; fetcher->is_output && at < stop; at += 64) {
      __builtin_prefetch(at, 1);
    }
    for (; at < stop; at += 64) {
      __builtin_prefetch(at);
    }
  }
  fetcher->at = at;
  fetcher->end = end;
}
