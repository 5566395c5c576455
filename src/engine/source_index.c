// Makes and reads the index of a source. docs/engines.md gives its layout.
#include "engine/source_index.h"

#include <stdlib.h>
#include <string.h>

#define LEAST_TENSOR_BYTES 4096  // a smaller piece would save no page of memory

typedef struct index_row {
  uint64_t kind, size;
  ing_key checksum;
} index_row;

typedef ING_LIST(ing_blob) blob_list;

static void note_tensor(ing_arena *arena, const ing_onnx_tensor *tensor, blob_list *found) {
  const size_t size = tensor->data ? (size_t)tensor->count * ing_dtype_size(tensor->dtype) : 0;
  if (size >= LEAST_TENSOR_BYTES) ING_PUSH(arena, *found, (ing_blob){tensor->data, size});
}

static void find_tensors(ing_arena *arena, const ing_onnx_graph *graph, blob_list *found) {
  for (int i = 0; i < graph->initializers.count; i++) note_tensor(arena, &graph->initializers.items[i], found);
  for (int i = 0; i < graph->nodes.count; i++) {
    const ing_onnx_node *node = &graph->nodes.items[i];
    const bool is_constant = !*node->domain && strcmp(node->op_type, "Constant") == 0;
    for (const ing_onnx_attr *attr = node->attrs.items; attr && attr < node->attrs.items + node->attrs.count; attr++) {
      if (attr->graph) find_tensors(arena, attr->graph, found);
      if (attr->tensor && is_constant) note_tensor(arena, attr->tensor, found);
    }
  }
}

static int by_address(const void *a, const void *b) {
  const ing_blob *x = a, *y = b;
  const uintptr_t p = (uintptr_t)x->bytes, q = (uintptr_t)y->bytes;
  return p != q ? (p > q) - (p < q) : (x->size < y->size) - (x->size > y->size);
}

static int count_before(const blob_list *tensors, const void *address) {
  int low = 0, high = tensors->count;
  while (low < high) {
    const int middle = low + (high - low) / 2;
    if ((uintptr_t)tensors->items[middle].bytes < (uintptr_t)address) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// A tensor that the parser has converted lies in no file, so its stored form stays in the outline.
static void cut_file(ing_arena *arena, ing_blob file, const blob_list *tensors, ing_pieces *pieces) {
  const char *next = file.bytes, *end = next + file.size;
  for (int i = count_before(tensors, next), last = count_before(tensors, end); i < last; i++) {
    const ing_blob tensor = tensors->items[i];
    const char *start = tensor.bytes;
    if (start < next) continue;  // tensors may share external data
    if (start > next) ING_PUSH(arena, *pieces, (ing_piece){ING_PIECE_OUTLINE, {next, (size_t)(start - next)}});
    ING_PUSH(arena, *pieces, (ing_piece){ING_PIECE_TENSOR, tensor});
    next = start + tensor.size;
  }
  if (next < end) ING_PUSH(arena, *pieces, (ing_piece){ING_PIECE_OUTLINE, {next, (size_t)(end - next)}});
}

ing_blob ing_make_source_index(ing_arena *arena, const ing_source *source, bool sums) {
  blob_list tensors = {0};
  find_tensors(arena, &ing_source_parse(arena, source)->graph, &tensors);
  if (tensors.count == 0) return (ing_blob){0};
  qsort(tensors.items, tensors.count, sizeof *tensors.items, by_address);
  ing_pieces pieces = {0};
  cut_file(arena, source->model, &tensors, &pieces);
  for (int i = 0; i < source->externals.count; i++)
    cut_file(arena, source->externals.items[i].content, &tensors, &pieces);
  if (sums) ing_raise_if(arena, ing_checksum_pieces(pieces.items, pieces.count));
  index_row *rows = ING_NEW(arena, index_row, pieces.count);
  for (int i = 0; i < pieces.count; i++) {
    rows[i] = (index_row){pieces.items[i].kind, pieces.items[i].content.size, pieces.items[i].checksum};
  }
  return (ing_blob){rows, pieces.count * sizeof *rows};
}

ing_pieces ing_read_source_index(ing_arena *arena, ing_blob index, ing_pieces files) {
  const index_row *row = index.bytes;
  size_t rows_left = index.size / sizeof *row;
  ing_pieces pieces = {0};
  for (int i = 0; i < files.count; i++) {
    const ing_piece *file = &files.items[i];
    for (size_t done = 0; done < file->content.size; done += row->size, row++, rows_left--) {
      if (rows_left == 0 || row->kind > ING_PIECE_TENSOR || row->size > file->content.size - done)
        return (ing_pieces){0};
      ING_PUSH(arena, pieces, (ing_piece){row->kind, {NULL, row->size}, file->offset + done, row->checksum});
    }
  }
  return pieces;
}
