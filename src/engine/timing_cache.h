// The public API's timing cache: a store that builds look in and add to.
#pragma once

#include "base/store.h"
#include "engine/shared.h"
#include "ingot.h"

struct ingot_timing_cache {
  ing_references references;
  ing_store *store;
};
