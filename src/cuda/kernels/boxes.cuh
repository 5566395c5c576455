// What the suppression kernels share. The emitter defines Out, length(p), coordinate(p, group, i, k),
// is_eligible(p, group, i), overlap(p), limit(p) and scratch(p).
#pragma once

struct alignas(16) Box {
  float low_y, low_x, high_y, high_x;

  ING_DEVICE float area() const { return __fmul_rn(high_y - low_y, high_x - low_x); }
  ING_DEVICE bool overlaps(const Box &other, float most) const {
    const float height = fminf(high_y, other.high_y) - fmaxf(low_y, other.low_y);
    const float width = fminf(high_x, other.high_x) - fmaxf(low_x, other.low_x);
    if (!(height > 0 && width > 0)) {
      return false;
    }
    const float shared = __fmul_rn(height, width);
    return shared / (area() + other.area() - shared) > most;
  }
};

ING_DEVICE void mark(const Params &p, index_t box, int value) {
  const Out::Row at = Out::row(p, blockIdx.x);
  int result[1] = {value};
  Out::write(p, at, box, Out::columns(p, box), Out::reads(p, at, box), result);
}

ING_DEVICE Box box_at(const Params &p, index_t group, index_t i) {
  if (i >= length(p)) {
    return {};
  }
  return {coordinate(p, group, i, 0), coordinate(p, group, i, 1), coordinate(p, group, i, 2),
          coordinate(p, group, i, 3)};
}
