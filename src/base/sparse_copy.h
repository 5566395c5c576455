// A copy of the model in an engine's file, whose pieces are read only when they are needed.
//
// Each piece has its address from the outset, and takes no memory until it is read. It is checked as it comes in, and
// is then the process's own. So whatever happens to the file, the worst result is an error for a piece that is absent.
#pragma once

#include "base/pieces.h"

typedef struct ing_sparse_copy ing_sparse_copy;

// The kinds of piece. Whoever reads a tensor asks for it first; the outline is all the rest, and is asked for as a
// whole.
enum { ING_PIECE_OUTLINE, ING_PIECE_TENSOR };

// The arena owns the copy. `reader` must work for as long as any piece is absent. The pieces are in order, do not
// overlap, and lie within the file; their addresses are set here. Raises.
ing_sparse_copy *ing_sparse_create(ing_arena *arena, const ing_reader *reader, ing_pieces pieces);
const char *ing_sparse_start(const ing_sparse_copy *copy);  // the address of the file's first byte

// Makes every piece present at once, but unchecked, by mapping the regular file. Nothing is safe from a change to the
// file until the copy is emptied.
ing_status ing_sparse_map(ing_sparse_copy *copy);
// Of a mapped copy: its pages stay in the system's file cache, and come back if they are read.
void ing_sparse_drop_pages(ing_sparse_copy *copy);
// Makes every piece absent. No other thread may be using the copy.
ing_status ing_sparse_empty(ing_sparse_copy *copy);

// Any thread may call the rest, and `copy` may be NULL. Addresses outside the copy are passed over.
ing_status ing_sparse_need(ing_sparse_copy *copy, const void *bytes, size_t size);
ing_status ing_sparse_need_outline(ing_sparse_copy *copy);
ing_status ing_sparse_need_all(ing_sparse_copy *copy);
// What ing_checksum gives for these bytes. They are not read if they are just one piece. Raises.
ing_key ing_sparse_checksum(ing_arena *arena, ing_sparse_copy *copy, ing_blob content);
