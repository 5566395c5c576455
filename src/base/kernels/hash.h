// The 128-bit XXH3 hash, on x86-64 processors that have AVX2.
#pragma once

#include "base/store.h"

ing_key ing_hash_avx2(const void *bytes, size_t size);
