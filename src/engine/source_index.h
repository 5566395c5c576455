// The index of a source cuts its files into pieces with checksums of their own: each large tensor, and what lies
// between. With it, a load can read and check a model without its weights.
#pragma once

#include "base/sparse_copy.h"
#include "engine/model.h"

// Covers the model, and then each external file. Without `sums`, only its size is right. Raises.
ing_blob ing_make_source_index(ing_arena *arena, const ing_source *source, bool sums);
// The pieces of those files, which are given in the same order. Returns none if the index does not fit them.
ing_pieces ing_read_source_index(ing_arena *arena, ing_blob index, ing_pieces files);
