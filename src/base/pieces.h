// Reads and checksums the pieces of a file, on all cores.
#pragma once

#include "base/file.h"
#include "base/store.h"

typedef struct ing_piece {
  uint64_t kind;     // means what its owner likes
  ing_blob content;  // where it lies in memory, or is to go
  uint64_t offset;   // in the file
  ing_key checksum;
} ing_piece;

typedef ING_LIST(ing_piece) ing_pieces;

// Sets each piece's checksum from its content.
ing_status ing_checksum_pieces(ing_piece *pieces, int count);
ing_key ing_checksum(ing_arena *arena, ing_blob content);  // raises

// Fills the pieces from `reader`, unless that is NULL. Sets `*out_bad` to the first that fails its checksum, or to -1.
ing_status ing_verify_pieces(const ing_reader *reader, const ing_piece *pieces, int count, int *out_bad);
