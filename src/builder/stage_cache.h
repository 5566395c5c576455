// An engine's stages other than its first ones, by the position at which they start. Safe to use from several threads.
#pragma once

#include "builder/stage.h"

#define ING_MOST_VARIANTS 16  // at one position; the oldest makes way

typedef struct ing_stage_cache ing_stage_cache;

typedef struct ing_variants {
  ing_stage *stages[ING_MOST_VARIANTS];  // newest first
  int count;
} ing_variants;

ing_stage_cache *ing_stage_cache_create(ing_arena *arena, int position_count);     // raises; the arena owns it
void ing_stage_cache_add(ing_stage_cache *cache, int position, ing_stage *stage);  // adds a reference
ing_variants ing_stage_cache_list(ing_stage_cache *cache, int position);           // the caller releases each
