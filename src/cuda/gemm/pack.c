// Packs b as the multiply loops want it in shared memory, so that a tile of it is one contiguous copy:
// [item][slab][column][row_bytes], swizzled, with the columns of each group of 32 shuffled (see gemm_fragment.cuh).
// Weights are packed on the host, once; any other b by a launch of its own.
#include <inttypes.h>
#include <string.h>

#include "cuda/gemm/neighbours.h"
#include "ir/eval.h"
#include "ir/scalar.h"
#include "schedule/access.h"

enum {
  COLUMN_GROUP = 32,
  WIDEST_TILE = 256,  // a tile at the end reads on past the last column, so this many rows follow the last slab
  LONGEST_ROW = 128,
  TERM_GROUP = 256,
};

static int row_elements(const ing_gemm *gemm, const ing_packing *packing) {
  return packing->row_bytes / gemm->operand_bytes;
}

static int64_t slabs_of_kernel_row(const ing_gemm *gemm, const ing_packing *packing) {
  return ing_divide_up(gemm->task->window.kernel[1] * ing_dim_value(packing->pitch), row_elements(gemm, packing));
}

ing_dim ing_gemm_slabs(const ing_gemm *gemm, const ing_packing *packing) {
  const int elements = row_elements(gemm, packing);
  switch (packing->order) {
    case ING_BY_TAP:
    case ING_BY_FRAGMENT: return ing_blocks_of(ing_dim_muli(packing->pitch, gemm->taps), elements);
    case ING_BY_BLOCK: return ing_dim_muli(ing_blocks_of(gemm->channels, elements), gemm->taps);
    default:
      return ing_dim_const(ing_dim_graph(gemm->rows),
                           gemm->task->window.kernel[0] * slabs_of_kernel_row(gemm, packing));
  }
}

static int column_axis(const ing_gemm *gemm) { return gemm->spatial_rank ? 0 : gemm->b->rank - 1; }
static int channel_axis(const ing_gemm *gemm) { return gemm->b->rank - (gemm->spatial_rank ? 1 : 2); }

typedef struct host_packer {
  const ing_gemm *gemm;
  ing_packing packing;
  ing_strided b;
  const ing_schedule *schedule;
  const char *data;
  int64_t slabs, columns, packed_rows;
  int part_count;
} host_packer;

// The column, within its group, that a packed row holds.
static int64_t shuffled(int64_t row) { return (row & 6) * 4 + (row >> 3 & 3) * 2 + (row & 1); }

// Finds where position k of the depth lies in a column of b. Padding lies nowhere.
static bool locate_depth(const host_packer *packer, int64_t k, int64_t *out_offset) {
  const ing_gemm *gemm = packer->gemm;
  const int64_t elements = row_elements(gemm, &packer->packing), pitch = ing_dim_value(packer->packing.pitch);
  int64_t tap = k / pitch, channel = k % pitch;
  if (packer->packing.order == ING_BY_FRAGMENT) {
    channel += shuffled(channel) - channel % COLUMN_GROUP;
  } else if (packer->packing.order == ING_BY_BLOCK) {
    tap = k / elements % gemm->taps;
    channel = k / (elements * gemm->taps) * elements + k % elements;
  } else if (packer->packing.order == ING_BY_CELL) {
    const int64_t width = gemm->task->window.kernel[1], line = slabs_of_kernel_row(gemm, &packer->packing) * elements;
    if (k % line / pitch >= width) return false;
    tap = k / line * width + k % line / pitch;
  }
  if (tap >= gemm->taps || channel >= ing_dim_value(gemm->channels)) return false;
  *out_offset = channel * packer->b.strides[channel_axis(gemm)];
  for (int axis = gemm->spatial_rank; axis > 0; axis--) {
    *out_offset += tap % packer->b.shape[axis] * packer->b.strides[axis];
    tap /= packer->b.shape[axis];
  }
  return true;
}

static float read_weight(const host_packer *packer, int64_t index) {
  const ing_dtype dtype = packer->gemm->b->dtype;
  if (dtype == ING_I8) return ((const int8_t *)packer->data)[index];
  if (dtype != ING_F32) return (float)ing_read_element(dtype, packer->data, index).f;
  float value;
  memcpy(&value, packer->data + index * sizeof value, sizeof value);
  return value;
}

// Element `channel` of a norm's gain or bias.
static float read_channel(const host_packer *packer, const ing_access *access, int64_t channel, float absent) {
  if (!access) return absent;
  const int64_t index = ing_dim_value(access->offset) + channel * ing_dim_value(access->strides[access->rank - 1]);
  return (float)ing_read_element(access->dtype, packer->schedule->buffers.items[access->buffer].data, index).f;
}

static uint32_t round_to_tf32(float value) {
  const uint32_t bits = ing_f32_bits(value), rounded = (bits + 0x1000) & ~0x1fffU;
  const bool would_be_infinite = (rounded & ING_F32_INFINITY_BITS) == ING_F32_INFINITY_BITS;
  return isnan(value) ? ING_F32_NAN_BITS : would_be_infinite ? bits : rounded;
}

static void convert_row(ing_operand operand, const float *values, int count, void *out) {
  switch (operand) {
    case ING_OPERAND_TF32:
      for (int i = 0; i < count; i++) ((uint32_t *)out)[i] = round_to_tf32(values[i]);
      break;
    case ING_OPERAND_I8:
    case ING_OPERAND_U8:
      for (int i = 0; i < count; i++) ((int8_t *)out)[i] = (int8_t)values[i];
      break;
    case ING_OPERAND_E4M3:
      for (int i = 0; i < count; i++) ((uint8_t *)out)[i] = ing_store_f8e4m3(values[i]);
      break;
    default: ing_round_floats(ing_operand_storage(operand), values, count, out);
  }
}

typedef struct slab_depths {
  int count;
  int64_t offsets[LONGEST_ROW];
  bool present[LONGEST_ROW];
  float gains[LONGEST_ROW];
} slab_depths;

// Reads a group of columns one depth at a time, so that each line of the cache is used while it is there.
static void read_group(const host_packer *packer, const slab_depths *depths, int64_t item, int64_t first_column,
                       float group[COLUMN_GROUP][LONGEST_ROW]) {
  const int64_t stride = packer->b.strides[column_axis(packer->gemm)], left = packer->columns - first_column;
  const int64_t start = packer->b.offset + (item * packer->columns + first_column) * stride;
  for (int i = 0; i < depths->count; i++) {
    const int64_t first = start + depths->offsets[i];
    const float gain = depths->gains[i];
    if (depths->present[i] && left >= COLUMN_GROUP && packer->gemm->b->dtype == ING_F32) {
      const char *from = packer->data + first * (int64_t)sizeof(float);
      for (int c = 0; c < COLUMN_GROUP; c++) {
        float value;
        memcpy(&value, from + c * stride * (int64_t)sizeof value, sizeof value);
        group[c][i] = gain * value;
      }
      continue;
    }
    for (int c = 0; c < COLUMN_GROUP; c++) {
      group[c][i] = depths->present[i] && c < left ? gain * read_weight(packer, first + c * stride) : 0;
    }
  }
}

// A part is one slab of one item, or last of all the rows that follow them.
static void pack_slab(const void *state, int part, void *out) {
  const host_packer *packer = state;
  const int row_bytes = packer->packing.row_bytes, elements = row_elements(packer->gemm, &packer->packing);
  char *slab = (char *)out + part * packer->packed_rows * row_bytes;
  if (part == packer->part_count - 1) {
    memset(slab, 0, (size_t)WIDEST_TILE * row_bytes);
    return;
  }
  slab_depths depths = {elements};
  for (int i = 0; i < elements; i++) {
    const int64_t k = part % packer->slabs * elements + i;
    depths.present[i] = locate_depth(packer, k, &depths.offsets[i]);
    depths.gains[i] =
        depths.present[i] && packer->gemm->norm ? read_channel(packer, packer->gemm->norm->gain, k, 1) : 1;
  }
  float group[COLUMN_GROUP][LONGEST_ROW];
  for (int64_t row = 0; row < packer->packed_rows; row++) {
    if (row % COLUMN_GROUP == 0) {
      const ing_heads *heads = packer->gemm->heads;
      read_group(packer, &depths, part / packer->slabs, heads ? ing_true_column(heads, row) : row, group);
    }
    const float *values = group[shuffled(row)];
    uint32_t converted[LONGEST_ROW / 4];
    convert_row(packer->gemm->operand, values, elements, converted);
    const int64_t swizzle = row * row_bytes >> 7 & (row_bytes / 16 - 1);
    for (int chunk = 0; chunk < row_bytes / 16; chunk++) {
      memcpy(slab + row * row_bytes + (chunk ^ swizzle) * 16, converted + 4 * chunk, 16);
    }
  }
}

static host_packer *new_packer(ing_offer *offer, const ing_gemm *gemm) {
  host_packer *packer = ING_NEW(offer->arena, host_packer, 1);
  packer->gemm = gemm;
  packer->b = ing_access_eval(gemm->b, NULL);
  packer->schedule = offer->schedule;
  packer->data = offer->schedule->buffers.items[gemm->b->buffer].data;
  packer->columns = ing_dim_value(gemm->columns);
  return packer;
}

static ing_key source_key(const ing_gemm *gemm) {
  const ing_key key = ing_packing_key(ing_operand_name(gemm->operand), gemm->b);
  if (gemm->heads) {
    const ing_heads *h = gemm->heads;
    const int64_t order[] = {h->depth, h->stride, h->firsts[0], h->firsts[1], h->firsts[2]};
    return ing_key_add(key, order, sizeof order);
  }
  return gemm->norm ? ing_key_add_access(ing_key_add_access(key, gemm->norm->gain), gemm->norm->bias) : key;
}

static ing_dim packed_rows_of(const ing_gemm *gemm) {
  return ing_dim_muli(ing_blocks_of(gemm->columns, COLUMN_GROUP), COLUMN_GROUP);
}

const ing_weights *ing_packed_b(ing_offer *offer, const ing_gemm *gemm, const ing_packing *packing) {
  host_packer *packer = new_packer(offer, gemm);
  packer->packing = *packing;
  packer->slabs = ing_dim_value(ing_gemm_slabs(gemm, packing));
  packer->packed_rows = ing_dim_value(packed_rows_of(gemm));
  packer->part_count = (int)(ing_dim_value(gemm->items) * packer->slabs + 1);
  const int64_t form[] = {packer->part_count, packing->order, packing->row_bytes, ing_dim_value(packing->pitch)};
  const ing_weights weights = {
      .key = ing_key_add(source_key(gemm), form, sizeof form),
      .bytes = (size_t)((packer->part_count - 1) * packer->packed_rows + WIDEST_TILE) * packing->row_bytes,
      .dtype = ing_operand_storage(gemm->operand),
      .part_count = packer->part_count,
      .pack = pack_slab,
      .state = packer,
  };
  return ing_arena_copy(offer->arena, &weights, 1, sizeof weights);
}

// A part is one group of columns. The sums are of the weights as they are rounded, so that the centre cancels exactly.
static void pack_terms(const void *state, int part, void *out) {
  const host_packer *packer = state;
  const ing_gemm *gemm = packer->gemm;
  const int64_t first = (int64_t)part * TERM_GROUP, count = packer->columns - first;
  double sums[TERM_GROUP] = {0}, biases[TERM_GROUP] = {0};
  const bool is_plain = gemm->b->dtype == ING_F32 && packer->b.strides[1] == 1 && count >= TERM_GROUP;
  for (int64_t k = 0; count > 0 && k < packer->b.shape[0]; k++) {
    const float gain = read_channel(packer, gemm->norm->gain, k, 1),
                bias = read_channel(packer, gemm->norm->bias, k, 0);
    const int64_t start = packer->b.offset + k * packer->b.strides[0] + first * packer->b.strides[1];
    float row[TERM_GROUP] = {0};
    if (is_plain) memcpy(row, packer->data + start * (int64_t)sizeof(float), sizeof row);
    for (int i = 0; !is_plain && i < TERM_GROUP && i < count; i++)
      row[i] = read_weight(packer, start + i * packer->b.strides[1]);
    for (int i = 0; i < TERM_GROUP; i++) {
      biases[i] += bias * row[i];
      row[i] *= gain;
    }
    ing_round_in_place(ing_operand_storage(gemm->operand), row, TERM_GROUP);
    for (int i = 0; i < TERM_GROUP; i++) sums[i] += row[i];
  }
  for (int i = 0; i < 2 * TERM_GROUP; i++) ((float *)out)[2 * first + i] = (float)(i % 2 ? biases : sums)[i / 2];
}

const ing_weights *ing_norm_terms(ing_offer *offer, const ing_gemm *gemm) {
  const int groups = (int)ing_divide_up(ing_dim_value(gemm->columns) + WIDEST_TILE, TERM_GROUP);
  const ing_weights weights = {
      .key = ing_key_add(source_key(gemm), "terms", 5),
      .bytes = (size_t)groups * TERM_GROUP * 2 * sizeof(float),
      .dtype = ING_F32,
      .part_count = groups,
      .pack = pack_terms,
      .state = new_packer(offer, gemm),
  };
  return ing_arena_copy(offer->arena, &weights, 1, sizeof weights);
}

static ing_launch *begin_launch(ing_offer *offer, const ing_gemm *gemm, const ing_packing *packing,
                                ing_dim packed_rows) {
  ing_launch *launch = ing_add_launch(offer);
  ing_emit_operand(launch, gemm->operand);
  ing_emit(launch, "#define ROW_BYTES %d\n", packing->row_bytes);
  ing_define_dim(launch, "SLABS", ing_gemm_slabs(gemm, packing));
  ing_define_dim(launch, "PACKED_ROWS", packed_rows);
  ing_define_dim(launch, "COLUMNS", gemm->columns);
  ing_define_fault(launch, "ON_OVERFLOW", gemm->task->overflow_fault);
  return launch;
}

static void emit_load_b(ing_launch *launch, const ing_gemm *gemm, const ing_packing *packing) {
  const ing_access *b = gemm->b;
  ing_emit(launch,
           "ING_DEVICE float load_b(const Params &p, index_t item, index_t column, index_t k, int i) {\n    k += i;\n");
  ing_emit(launch, "    index_t tap = %s;\n", ing_emit_quotient(launch, "k", packing->pitch));
  ing_emit(launch, "    const index_t channel = k - tap * %s;\n", ing_emit_dim(launch, packing->pitch));
  ing_emit(launch, "    if (column >= COLUMNS(p) || tap >= %" PRId64 " || channel >= %s) return 0;\n", gemm->taps,
           ing_emit_dim(launch, gemm->channels));
  if (gemm->spatial_rank) ing_emit(launch, "    column += item * COLUMNS(p);\n");
  const char *offset = gemm->spatial_rank
                           ? ing_emit_offset(launch, "tap", gemm->spatial_rank, b->shape + 1, b->strides + 1)
                           : ing_emit_offset(launch, "item", gemm->task->batch_rank, b->shape, b->strides);
  const char *column_stride = ing_emit_dim(launch, b->strides[column_axis(gemm)]);
  const char *channel_stride = ing_emit_dim(launch, b->strides[channel_axis(gemm)]);
  ing_emit(launch, "    return ing_load_%s((%s)[%s + column * %s + channel * %s]);\n}\n", ing_dtype_suffix(b->dtype),
           ing_emit_pointer(launch, b, false), offset, column_stride, channel_stride);
}

// Quantised weights stay so in memory. They are expanded for each product, into scratch that the next one reuses.
static void emit_load_codes(ing_launch *launch, const ing_gemm *gemm) {
  ing_emit_codes(launch, gemm->task);
  ing_emit(launch,
           "#include \"codes.cuh\"\n#define load_b(p, item, column, k, i) dequantised(p, column, (k) + (i) / 4 * 4, "
           "(i) %% 4)\n");
}

// Returns an access to the start of the packed copy.
static ing_access pack_on_device(ing_offer *offer, const ing_gemm *gemm, const ing_packing *packing,
                                 ing_dim packed_rows) {
  const ing_dim lines = ing_dim_mul(ing_dim_mul(gemm->items, ing_gemm_slabs(gemm, packing)), packed_rows);
  const ing_dim bytes = ing_dim_muli(ing_dim_addi(lines, WIDEST_TILE), packing->row_bytes);
  const ing_access packed = {.buffer = ing_add_scratch(offer, ING_U8, bytes),
                             .dtype = ING_U8,
                             .offset = ing_dim_const(offer->schedule->graph, 0)};
  const ing_dim chunks = ing_dim_muli(lines, packing->row_bytes / 16);
  ing_launch *launch = begin_launch(offer, gemm, packing, packed_rows);
  ing_define_dim(launch, "CHUNKS", chunks);
  ing_emit(launch, "#define PACKED(p) (%s)\n", ing_emit_pointer(launch, &packed, true));
  if (gemm->task->weight_block) {
    emit_load_codes(launch, gemm);
  } else {
    emit_load_b(launch, gemm, packing);
  }
  ing_emit(launch, "#include \"gemm_pack.cuh\"\n");
  launch->threads = 256;
  launch->grid[0] = ing_blocks_of(chunks, launch->threads);
  return packed;
}

ing_launch *ing_gemm_begin(ing_offer *offer, const ing_gemm *gemm, const ing_packing *packing) {
  const ing_dim packed_rows = packed_rows_of(gemm);
  ing_access packed = {0};
  if (!gemm->constant_b) packed = pack_on_device(offer, gemm, packing, packed_rows);
  ing_launch *launch = begin_launch(offer, gemm, packing, packed_rows);
  ing_emit(launch,
           "#define EARLY_B %d\n#define B_SLAB(p, item, slab) "
           "((const char *)(%s) + ((size_t)(item) * SLABS(p) + (slab)) * PACKED_ROWS(p) * ROW_BYTES)\n",
           gemm->constant_b,
           gemm->constant_b ? ing_emit_weights(launch, ing_packed_b(offer, gemm, packing))
                            : ing_emit_pointer(launch, &packed, false));
  ing_define_dim(launch, "ROWS", gemm->rows);
  ing_emit_epilogue(launch, gemm->task, "Epilogue", 8);
  return launch;
}
