// A launch waits for the earlier ones that write what it touches, or touch what it writes.
//
// Only the last WINDOW launches are compared. It waits for all of the WINDOW before those, which in their turn wait
// for everything older, so the work is linear in the number of launches.
#include "cuda/hazards.h"

enum { WINDOW = 32 };

static bool overlap(const ing_memory *a, const ing_memory *b, const int64_t *symbols, void *const *buffers) {
  const uintptr_t a_start = (uintptr_t)buffers[a->buffer];
  const uintptr_t b_start = (uintptr_t)buffers[b->buffer];
  return a_start <= b_start ? b_start - a_start < ing_memory_bytes(a, symbols)
                            : a_start - b_start < ing_memory_bytes(b, symbols);
}

// A launch that turns its outputs to NaN after a fault has to come after every launch that could raise one.
static bool hears_faults_of(const ing_launch *later, const ing_launch *earlier) {
  for (int i = 0; later->params->reads_fault && i < earlier->params->members.count; i++) {
    if (earlier->params->members.items[i].kind == ING_MEMBER_FAULT_SITE) {
      return true;
    }
  }
  return false;
}

static bool conflict(const ing_launch *later, const ing_launch *earlier, const int64_t *symbols, void *const *buffers) {
  for (int i = 0; i < later->params->members.count; i++) {
    const ing_member *a = &later->params->members.items[i];
    for (int j = 0; ing_member_has_buffer(a) && j < earlier->params->members.count; j++) {
      const ing_member *b = &earlier->params->members.items[j];
      if (ing_member_has_buffer(b) && (a->memory.written || b->memory.written) &&
          overlap(&a->memory, &b->memory, symbols, buffers)) {
        return true;
      }
    }
  }
  return hears_faults_of(later, earlier);
}

void ing_order_launches(const ing_launch *const *launches, int count, const int64_t *symbols, void *const *buffers,
                        uint64_t *out_after) {
  uint64_t *ancestors = out_after + count;
  for (int i = 0; i < count; i++) {
    out_after[i] = ancestors[i] = 0;
    for (int k = 0; k < 2 * WINDOW && k < i; k++) {
      const int j = i - 1 - k;
      if (!(ancestors[i] >> k & 1) && (k >= WINDOW - 1 || conflict(launches[i], launches[j], symbols, buffers))) {
        out_after[i] |= UINT64_C(1) << k;
        ancestors[i] |= (ancestors[j] << 1 | 1) << k;
      }
    }
  }
}
