// Reference counts for the objects that threads share, and a way to do one job in an arena of its own.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/arena.h"

// Counts the references beyond the first, so that a cleared object has one.
typedef atomic_int ing_references;

static inline void ing_retain(ing_references *references) { atomic_fetch_add(references, 1); }
// Whether that was the last reference.
static inline bool ing_release(ing_references *references) { return atomic_fetch_sub(references, 1) == 0; }
