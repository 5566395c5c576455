// A position in a ring of shared-memory stages that mbarriers guard: the stage, and the parity of the lap.
#pragma once

template <int LENGTH>
struct RingCursor {
  int stage, parity;

  ING_DEVICE explicit RingCursor(unsigned count = 0) : stage(count % LENGTH), parity(count / LENGTH & 1) {}
  ING_DEVICE void advance() {
    if (++stage == LENGTH) stage = 0, parity ^= 1;
  }
};
