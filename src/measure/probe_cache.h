// Keeps what a probe run found in the timing cache and the disk cache, so that a second build need not run the model.
#pragma once

#include "engine/model.h"
#include "engine/options.h"

typedef struct ing_probe_cache {
  ing_store *store;
  ing_key key;
  int first_rule;  // those of the options from here on are the probe's
} ing_probe_cache;

ing_probe_cache ing_open_probe_cache(ing_arena *arena, const ingot_model *model, const ingot_options *options);
// Adds the findings to the options, if the cache has them.
bool ing_recall_probe(ing_arena *arena, const ing_probe_cache *cache, ingot_options *options);
void ing_remember_probe(ing_arena *arena, const ing_probe_cache *cache, const ingot_options *options);
