// A piece's checksum is the hash of the hashes of its chunks, so that all cores can work on a large one.
#include "base/pieces.h"

#include <limits.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/parallel.h"

#define CHUNK_BYTES ((size_t)16 << 20)  // files hold checksums that depend on this
#define BYTES_WORTH_A_THREAD ((size_t)1 << 20)
#define BATCHES_A_THREAD 8

typedef struct chunk {
  ing_blob content;
  uint64_t offset;
} chunk;

// A thread takes a batch of neighbouring chunks at a time, so that two seldom fault on the same huge page.
typedef struct hashing {
  const ing_reader *reader;
  chunk *chunks;
  ing_key *hashes;  // by chunk
  int *batch_starts;
} hashing;

static size_t count_chunks(const ing_piece *piece) { return (piece->content.size + CHUNK_BYTES - 1) / CHUNK_BYTES; }

static ing_status hash_batch(void *state, int batch) {
  const hashing *job = state;
  for (int i = job->batch_starts[batch]; i < job->batch_starts[batch + 1]; i++) {
    const ing_blob content = job->chunks[i].content;
    if (job->reader) ING_TRY(ing_reader_copy(job->reader, (void *)content.bytes, job->chunks[i].offset, content.size));
    job->hashes[i] = ing_key_add((ing_key){0}, content.bytes, content.size);
  }
  return ING_OK;
}

static ing_status hash_in_batches(hashing *job, const ing_piece *pieces, int count, size_t bytes) {
  const int threads = ing_threads_for(bytes, BYTES_WORTH_A_THREAD);
  const size_t batch_bytes = bytes / threads / BATCHES_A_THREAD + 2 * BYTES_WORTH_A_THREAD;
  int chunks = 0, batches = 0;
  size_t filled = batch_bytes;
  for (const ing_piece *piece = pieces; piece < pieces + count; piece++) {
    for (size_t start = 0; start < piece->content.size; start += CHUNK_BYTES) {
      if (filled >= batch_bytes) {
        job->batch_starts[batches++] = chunks;
        filled = 0;
      }
      const size_t size = (size_t)ing_min((int64_t)(piece->content.size - start), CHUNK_BYTES);
      job->chunks[chunks++] = (chunk){{(const char *)piece->content.bytes + start, size}, piece->offset + start};
      filled += size;
    }
  }
  job->batch_starts[batches] = chunks;
  return ing_parallel_for(threads, batches, hash_batch, job);
}

// The caller frees the hashes, also after a failure.
static ing_status hash_chunks(const ing_reader *reader, const ing_piece *pieces, int count, ing_key **out_hashes) {
  size_t chunks = 0, bytes = 0;
  for (int i = 0; i < count; i++) {
    chunks += count_chunks(&pieces[i]);
    bytes += pieces[i].content.size;
  }
  hashing job = {reader, ing_calloc(chunks, sizeof(chunk)), ing_calloc(chunks, sizeof(ing_key)),
                 ing_calloc(chunks + 1, sizeof(int))};
  const bool has_memory = chunks < INT_MAX && job.chunks && job.hashes && job.batch_starts;
  ing_status status = has_memory ? hash_in_batches(&job, pieces, count, bytes) : ing_out_of_memory();
  ing_free(job.chunks);
  ing_free(job.batch_starts);
  *out_hashes = job.hashes;
  return status;
}

static ing_key take_checksum(const ing_piece *piece, const ing_key **hashes) {
  const ing_key checksum = ing_key_add((ing_key){0}, *hashes, count_chunks(piece) * sizeof(ing_key));
  *hashes += count_chunks(piece);
  return checksum;
}

ing_status ing_checksum_pieces(ing_piece *pieces, int count) {
  ing_key *hashes = NULL;
  ing_status status = hash_chunks(NULL, pieces, count, &hashes);
  const ing_key *next = hashes;
  for (int i = 0; !status && i < count; i++) pieces[i].checksum = take_checksum(&pieces[i], &next);
  ing_free(hashes);
  return status;
}

ing_key ing_checksum(ing_arena *arena, ing_blob content) {
  ing_piece piece = {.content = content};
  ing_raise_if(arena, ing_checksum_pieces(&piece, 1));
  return piece.checksum;
}

ing_status ing_verify_pieces(const ing_reader *reader, const ing_piece *pieces, int count, int *out_bad) {
  ing_key *hashes = NULL;
  ing_status status = hash_chunks(reader, pieces, count, &hashes);
  const ing_key *next = hashes;
  *out_bad = -1;
  for (int i = 0; !status && *out_bad < 0 && i < count; i++) {
    if (!ing_keys_equal(pieces[i].checksum, take_checksum(&pieces[i], &next))) *out_bad = i;
  }
  ing_free(hashes);
  return status;
}
