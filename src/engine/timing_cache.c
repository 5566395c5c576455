// Timing caches in memory and in files. Keys name the GPU, so one cache may serve several.
#include "engine/timing_cache.h"

#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "engine/container.h"

static const ing_container_format format = {"\x89INGOTTC", "timing cache", "delete it, and the next build makes one"};

enum { SECTION_RELEASE = 1, SECTION_BLOBS = 2 };

ingot_error *ingot_timing_cache_create(ingot_timing_cache **out_cache) {
  *out_cache = NULL;
  ingot_timing_cache *cache = ing_calloc(1, sizeof *cache);
  ing_status status = cache ? ing_store_create(NULL, false, &cache->store) : ing_out_of_memory();
  if (status) {
    ing_free(cache);
  } else {
    *out_cache = cache;
  }
  return status;
}

void ingot_timing_cache_destroy(ingot_timing_cache *cache) {
  if (!cache || !ing_release(&cache->references)) return;
  ing_store_destroy(cache->store);
  ing_free(cache);
}

typedef struct cache_job {
  ing_arena *arena;
  ing_store *store;
  ing_blob bytes;
  ing_destination destination;
} cache_job;

static ing_status run_job(void (*body)(void *state), cache_job job) {
  ing_status status = ing_in_new_arena(&job.arena, body, &job);
  ing_arena_destroy(job.arena);
  return status;
}

// Another release's choices may name kernels that this one lacks, so they are passed over.
static void merge(void *state) {
  const cache_job *job = state;
  const ing_sections sections = ing_container_read(job->arena, &format, job->bytes);
  bool is_current = false;
  for (int i = 0; i < sections.count; i++) {
    const ing_blob content = sections.items[i].content;
    if (sections.items[i].kind == SECTION_RELEASE) {
      is_current = content.size == strlen(ingot_version()) && !memcmp(content.bytes, ingot_version(), content.size);
    } else if (sections.items[i].kind == SECTION_BLOBS && is_current) {
      ing_raise_if(job->arena, ing_store_import(job->store, content, true));
    }
  }
}

ingot_error *ingot_timing_cache_merge(ingot_timing_cache *cache, const void *bytes, size_t size) {
  return size ? run_job(merge, (cache_job){.store = cache->store, .bytes = {bytes, size}}) : ING_OK;
}

ingot_error *ingot_timing_cache_load(ingot_timing_cache *cache, const char *path) {
  if (access(path, F_OK) != 0) return ING_OK;
  ing_file file;
  ING_TRY(ing_file_read(path, &file));
  ing_status status = ingot_timing_cache_merge(cache, file.bytes, file.size);
  ing_file_close(&file);
  return ing_with_context(status, "'%s'", path);
}

static void write_cache(void *state) {
  const cache_job *job = state;
  ing_text blobs = {.arena = job->arena};
  ing_store_export(job->store, &blobs);
  ing_section both[] = {{SECTION_RELEASE, {ingot_version(), strlen(ingot_version())}},
                        {SECTION_BLOBS, {blobs.chars, blobs.length}}};
  ing_container_write(job->arena, &format, &(ing_sections){both, ING_COUNT_OF(both)}, &job->destination);
}

ingot_error *ingot_timing_cache_serialize(ingot_timing_cache *cache, void **out_bytes, size_t *out_size) {
  *out_bytes = NULL;
  return run_job(write_cache, (cache_job){.store = cache->store, .destination = {NULL, out_bytes, out_size}});
}

ingot_error *ingot_timing_cache_save(ingot_timing_cache *cache, const char *path) {
  return run_job(write_cache, (cache_job){.store = cache->store, .destination = {path}});
}
