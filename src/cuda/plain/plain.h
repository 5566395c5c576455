// What the kernel families that need no tensor cores have in common.
#pragma once

#include "base/integers.h"
#include "cuda/lanes.h"
#include "schedule/access.h"

static inline ing_dim ing_blocks_of(ing_dim count, int64_t size) {
  return ing_dim_divi(ing_dim_addi(count, size - 1), size);
}
int64_t ing_power_of_two_above(int64_t value);  // the least that is at least `value`

ing_task *ing_copy_task(const ing_offer *offer, const ing_task *task);  // with its own reads, writes and reductions
uint64_t ing_reads_over_space(const ing_offer *offer,
                              const ing_task *task);  // a bit for each slot that ING_X_ARG reads
bool ing_reads_what_is_written(const ing_task *reader, const ing_task *writer);  // operands aside
// Whether a task of the schedule has one write, which no task after the next one needs.
bool ing_is_passed_on(const ing_offer *offer, const ing_task *task);
// A copy of the task with its space's axes reordered: axis k of the copy is axis order[k] of the task.
ing_task *ing_permute_task(const ing_offer *offer, const ing_task *task, const int *order);
// The longest vector that a load with computed indices can take along the axis; 0 if none is dense along it.
int ing_gathered_length(const ing_offer *offer, const ing_task *task, int axis);
// How many neighbours along the last axis a thread should take, so that the narrowest type moves 16 bytes at a time.
int ing_natural_width(const ing_offer *offer, const ing_task *task);

ing_dim ing_space_count(const ing_task *task, int first, int end);  // of axes first..end-1
// A dense access of rank 1 over new scratch memory.
ing_access ing_scratch_access(ing_offer *offer, ing_dtype dtype, ing_dim count);
ing_access ing_scratch_matrix(ing_offer *offer, ing_dtype dtype, ing_dim rows, ing_dim columns);  // the same, of rank 2
// A task without operands, over the shape of `to`, which writes its primitive's result there.
ing_task *ing_scratch_task(const ing_offer *offer, ing_task_kind kind, const ing_access *to, ing_dtype result);
const char *ing_reducer_type(ing_launch *launch, ing_reducer reducer, ing_dtype dtype);  // from kernels/reducers.cuh
// Emits `index_t name(const Params &p)`.
void ing_emit_size(ing_launch *launch, const char *name, ing_dim dim);

// Emits `block_index(p)`, which counts the grid's clusters in the order that finds most of the input in the cache.
void ing_emit_block_index(ing_launch *launch, int cluster);
// Emits `index_t name(const Params &p, index_t x)`, which divides by the dimension.
void ing_emit_divider(ing_launch *launch, const char *name, ing_dim divisor);

double ing_special_ops(const ing_offer *offer, const ing_task *task);  // exponentials and the like, for one position
double ing_task_us(const ing_offer *offer, const ing_task *task);      // if it only had to move its bytes
// The time of a launch that moves this much with this many blocks, if nothing else holds it up.
double ing_streaming_us(const ing_offer *offer, double bytes, double blocks);
// Whether it runs long enough to gain more from a large L1 cache than from overlapping its neighbours.
bool ing_is_long(const ing_offer *offer, const ing_task *task);

// The launch of kernels/map.cuh. The caller emits Result and primitive() first.
typedef struct ing_map_shape {
  const ing_task *task;
  int width, threads, items, row_tile_bits;
} ing_map_shape;
void ing_finish_map(ing_launch *launch, const ing_map_shape *shape);

// For kernels/square_tiles.cuh: a thread's share of a tile, a block's threads, and the time of so many blocks'
// products.
enum { ING_SQUARE_SIDE = 4 };
static inline int ing_square_threads(int tile) { return tile / ING_SQUARE_SIDE * (tile / ING_SQUARE_SIDE); }
double ing_square_tiles_us(const ing_offer *offer, int tile, double blocks, double depth);

// Emits `name(p, row, i)`: the value of element i along the access's last axis, in the row that `row` counts to.
void ing_emit_element(ing_launch *launch, const char *name, const ing_access *access);
// The same for `width` neighbours, as Lanes.
void ing_emit_elements(ing_launch *launch, const char *name, const ing_access *access, int width);
ing_dtype ing_index_dtype(const ing_offer *offer);  // of index_t, for the candidate being emitted

// Adds the launches of a scan task, which need not be the offered one, in a way that suits a few long rows.
void ing_emit_long_scan(ing_offer *offer, const ing_task *task);
// Offers the candidates of a row task that stands in for the offered one.
void ing_offer_as_rows(ing_offer *offer, const ing_task *task);
// Adds the launches of a row task, in the way that the cost model prefers.
void ing_emit_rows(ing_offer *offer, const ing_task *task);
// A row task whose writes are all per-row, over its kept axes alone.
ing_task *ing_summary_task(const ing_offer *offer, const ing_task *task);

bool ing_can_pack(const ing_offer *offer, const ing_access *access);  // it is a constant of fixed shape, and not empty
ing_key ing_packing_key(const char *packing, const ing_access *source);  // for an access that can be packed
ing_key ing_key_add_access(ing_key key, const ing_access *source);       // likewise, or NULL
// Emits `name(p)`, which points to the source as a matrix, padded with zeros. Its columns are the source's last axis.
void ing_emit_matrix(ing_launch *launch, const char *name, const ing_access *source, ing_dtype dtype, int64_t rows,
                     int64_t pitch);
// The same, as ing_emit_weights gives it.
const char *ing_emit_packed_matrix(ing_launch *launch, const ing_access *source, ing_dtype dtype, int64_t rows,
                                   int64_t pitch);
// Emits a convolution's weights(p), as [tap and channel of a group][WEIGHT_PITCH] in their compute type, and Weights:
// the type of `width` of them.
void ing_emit_taps(ing_launch *launch, const ing_task *conv, int width);
// Whether the task is a float32 or narrower product with one constant matrix. That is given as [n, k].
bool ing_has_fixed_matrix(const ing_offer *offer, const ing_task *task, ing_access *out_columns);
ing_dtype ing_matrix_dtype(const ing_task *task);  // to pack it as

// For a matmul with a `weight_block`.
void ing_emit_codes(ing_launch *launch, const ing_task *task);           // what kernels/codes.cuh needs
bool ing_has_whole_zeros(const ing_offer *offer, const ing_task *task);  // each could be a code of 8 bits
bool ing_is_worth_expanding(const ing_task *task);  // whether it has the rows to pay for a pass over the weights
void ing_offer_packed_matvec(ing_offer *offer);

// Stores floats as ING_F32, ING_F16 or ING_BF16.
void ing_round_floats(ing_dtype dtype, const float *values, int count, void *out);
void ing_round_in_place(ing_dtype dtype, float *values, int count);  // to ING_F16 or ING_BF16, and back
