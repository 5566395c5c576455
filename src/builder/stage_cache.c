// A list of stages for each position, under one lock.
#include "builder/stage_cache.h"

#include <pthread.h>

struct ing_stage_cache {
  pthread_mutex_t lock;
  int position_count;
  ing_stage **lists;
};

static void destroy(void *resource) {
  ing_stage_cache *cache = resource;
  for (int i = 0; i < cache->position_count; i++) {
    for (ing_stage *stage = cache->lists[i], *next = NULL; stage; stage = next) {
      next = stage->next;
      ing_stage_release(stage);
    }
  }
  pthread_mutex_destroy(&cache->lock);
}

ing_stage_cache *ing_stage_cache_create(ing_arena *arena, int position_count) {
  ing_stage_cache *cache = ING_NEW(arena, ing_stage_cache, 1);
  cache->position_count = position_count;
  cache->lists = ING_NEW(arena, ing_stage *, position_count);
  pthread_mutex_init(&cache->lock, NULL);
  ing_arena_defer(arena, destroy, cache);
  return cache;
}

void ing_stage_cache_add(ing_stage_cache *cache, int position, ing_stage *stage) {
  ing_retain(&stage->references);
  pthread_mutex_lock(&cache->lock);
  stage->next = cache->lists[position];
  ing_stage **place = &cache->lists[position];
  *place = stage;
  for (int count = 0; *place && count < ING_MOST_VARIANTS; count++) place = &(*place)->next;
  ing_stage *oldest = *place;
  *place = NULL;
  pthread_mutex_unlock(&cache->lock);
  ing_stage_release(oldest);
}

ing_variants ing_stage_cache_list(ing_stage_cache *cache, int position) {
  ing_variants found = {0};
  pthread_mutex_lock(&cache->lock);
  for (ing_stage *stage = cache->lists[position]; stage; stage = stage->next) {
    ing_retain(&stage->references);
    found.stages[found.count++] = stage;
  }
  pthread_mutex_unlock(&cache->lock);
  return found;
}
