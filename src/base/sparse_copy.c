// The copy is a range of addresses that mirrors the file. One lock covers reading into it.
#include "base/sparse_copy.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "base/memory.h"

struct ing_sparse_copy {
  const ing_reader *reader;
  char *start;
  size_t size;
  ing_pieces pieces;
  atomic_bool *is_present;  // by piece
  bool is_mapped;
  pthread_mutex_t lock;
  ing_piece *wanted;  // room for them all
};

static void *reserve(void *where, size_t size) {
  return mmap(where, size, PROT_READ | PROT_WRITE,
              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (where ? MAP_FIXED : 0), -1, 0);
}

static void destroy(void *resource) {
  ing_sparse_copy *copy = resource;
  munmap(copy->start, copy->size);
  pthread_mutex_destroy(&copy->lock);
}

static const char *end_of(const ing_piece *piece) { return (const char *)piece->content.bytes + piece->content.size; }

ing_sparse_copy *ing_sparse_create(ing_arena *arena, const ing_reader *reader, ing_pieces pieces) {
  const ing_piece *last = &pieces.items[pieces.count - 1];
  ing_sparse_copy *copy = ING_NEW(arena, ing_sparse_copy, 1);
  *copy = (ing_sparse_copy){.reader = reader,
                            .size = last->offset + last->content.size,
                            .pieces = pieces,
                            .is_present = ING_NEW(arena, atomic_bool, pieces.count),
                            .wanted = ING_NEW(arena, ing_piece, pieces.count)};
  copy->start = reserve(NULL, copy->size);
  if (copy->start == MAP_FAILED) ing_raise(arena, ing_out_of_memory());
  pthread_mutex_init(&copy->lock, NULL);
  ing_arena_defer(arena, destroy, copy);
  // Where huge pages are the default, the outline alone would fill all of them.
  madvise(copy->start, copy->size, MADV_NOHUGEPAGE);
  for (int i = 0; i < pieces.count; i++) pieces.items[i].content.bytes = copy->start + pieces.items[i].offset;
  return copy;
}

const char *ing_sparse_start(const ing_sparse_copy *copy) { return copy->start; }

ing_status ing_sparse_empty(ing_sparse_copy *copy) {
  if (reserve(copy->start, copy->size) == MAP_FAILED) return ing_out_of_memory();
  madvise(copy->start, copy->size, MADV_NOHUGEPAGE);
  for (int i = 0; i < copy->pieces.count; i++) copy->is_present[i] = false;
  copy->is_mapped = false;
  return ING_OK;
}

ing_status ing_sparse_map(ing_sparse_copy *copy) {
  copy->is_mapped =
      mmap(copy->start, copy->size, PROT_READ, MAP_PRIVATE | MAP_FIXED, copy->reader->descriptor, 0) != MAP_FAILED;
  if (copy->is_mapped) return ING_OK;
  ING_TRY(ing_sparse_empty(copy));  // some file systems map nothing
  return ing_sparse_need_all(copy);
}

void ing_sparse_drop_pages(ing_sparse_copy *copy) {
  if (copy && copy->is_mapped) madvise(copy->start, copy->size, MADV_DONTNEED);
}

static ing_status report_mismatch(const ing_reader *reader, const ing_piece *piece) {
  if (ing_reader_was_rewritten(reader)) {
    ing_status status =
        ing_error(ING_FILE_ERROR, "'%s' was rewritten after the engine was loaded from it", reader->path);
    return ing_with_remedy(status, "load the engine again; to replace a file that is in use, rename a new one over it");
  }
  ing_status status =
      ing_error(ING_DAMAGED, "the engine is damaged: the part of its model at byte %" PRIu64 " fails its checksum",
                piece->offset);
  return ing_with_remedy(status, "build the engine again from its ONNX model");
}

static bool is_wanted(const ing_sparse_copy *copy, int index, bool takes_tensors) {
  return !copy->is_present[index] && (takes_tensors || copy->pieces.items[index].kind == ING_PIECE_OUTLINE);
}

static ing_status read_pieces(ing_sparse_copy *copy, int first, int end, bool takes_tensors) {
  const ing_piece *pieces = copy->pieces.items;
  int count = 0, bad = -1;
  for (int i = first; i < end; i++) {
    if (is_wanted(copy, i, takes_tensors)) copy->wanted[count++] = pieces[i];
  }
  const char *start = pieces[first].content.bytes;
  if (takes_tensors) ing_prefer_huge_pages((void *)start, (size_t)(end_of(&pieces[end - 1]) - start));
  ING_TRY(ing_verify_pieces(copy->reader, copy->wanted, count, &bad));
  if (bad >= 0) return report_mismatch(copy->reader, &copy->wanted[bad]);
  for (int i = first; i < end; i++) {
    if (is_wanted(copy, i, takes_tensors)) copy->is_present[i] = true;
  }
  return ING_OK;
}

static ing_status need_pieces(ing_sparse_copy *copy, int first, int end, bool takes_tensors) {
  while (first < end && !is_wanted(copy, first, takes_tensors)) first++;
  if (first == end || copy->is_mapped) return ING_OK;
  pthread_mutex_lock(&copy->lock);
  ing_status status = read_pieces(copy, first, end, takes_tensors);
  pthread_mutex_unlock(&copy->lock);
  return status;
}

// The first piece that ends after the address.
static int find_piece(const ing_sparse_copy *copy, uintptr_t address) {
  int low = 0, high = copy->pieces.count;
  while (low < high) {
    const int middle = low + (high - low) / 2;
    if ((uintptr_t)end_of(&copy->pieces.items[middle]) > address) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

ing_status ing_sparse_need(ing_sparse_copy *copy, const void *bytes, size_t size) {
  if (!copy || (uintptr_t)bytes - (uintptr_t)copy->start >= copy->size) return ING_OK;
  const int first = find_piece(copy, (uintptr_t)bytes);
  int end = first;
  while (end < copy->pieces.count && (uintptr_t)copy->pieces.items[end].content.bytes < (uintptr_t)bytes + size) end++;
  return need_pieces(copy, first, end, true);
}

ing_status ing_sparse_need_outline(ing_sparse_copy *copy) {
  return copy ? need_pieces(copy, 0, copy->pieces.count, false) : ING_OK;
}

ing_status ing_sparse_need_all(ing_sparse_copy *copy) {
  return copy ? need_pieces(copy, 0, copy->pieces.count, true) : ING_OK;
}

ing_key ing_sparse_checksum(ing_arena *arena, ing_sparse_copy *copy, ing_blob content) {
  const int index = copy ? find_piece(copy, (uintptr_t)content.bytes) : 0;
  const ing_piece *piece = copy && index < copy->pieces.count ? &copy->pieces.items[index] : NULL;
  if (piece && piece->content.bytes == content.bytes && piece->content.size == content.size) return piece->checksum;
  ing_raise_if(arena, ing_sparse_need(copy, content.bytes, content.size));
  return ing_checksum(arena, content);
}
