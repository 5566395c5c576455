// XXH3 once more, compiled for AVX2. Checking an engine file is otherwise an eighth of loading it.
#include "base/kernels/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

ing_key ing_hash_avx2(const void *bytes, size_t size) {
  const XXH128_hash_t hash = XXH3_128bits(bytes, size);
  return (ing_key){hash.low64, hash.high64};
}
