// Depthwise convolutions, and those with groups of two or four channels. kernels/depthwise.cuh has the method.
//
// Where the next task sums the result over its pixels, each block leaves its own sums, and that task (or the whole gate
// that starts with it) reads only those.
#include <math.h>

#include "cuda/plain/excite.h"

enum { MOST_REGISTERS = 232, MOST_PATCH = 320, MOST_PRODUCTS = 2400 };

typedef struct variant {
  int group, width, tile[2], patch[2], ahead;
  int slots, chunks, tiles, rounds, threads, resident_blocks;
  bool pools;
  const ing_gate *gate;
} variant;

static ing_dim tiles_along(const ing_task *task, const variant *v, int axis) {
  return ing_blocks_of(task->space.dims[1 + axis], v->tile[axis]);
}
static ing_dim tiles_per_image(const ing_task *task, const variant *v) {
  return ing_dim_mul(tiles_along(task, v, 0), tiles_along(task, v, 1));
}
static ing_dim blocks_per_image(const ing_task *task, const variant *v) {
  return ing_blocks_of(tiles_per_image(task, v), v->tiles * v->rounds);
}

static void emit_sizes(ing_launch *launch, const ing_task *task, const variant *v) {
  const ing_access *x = &task->operands.items[0];
  const struct {
    const char *name;
    ing_dim dim;
  } sizes[] = {{"image_stride", x->strides[0]},
               {"row_stride", x->strides[1]},
               {"pixel_stride", x->strides[2]},
               {"channel_stride", x->strides[3]},
               {"input_height", x->shape[1]},
               {"input_width", x->shape[2]},

               {"output_height", task->space.dims[1]},
               {"output_width", task->space.dims[2]},
               {"pad_top", task->window.pad_before[0]},
               {"pad_left", task->window.pad_before[1]},
               {"tiles_per_row", tiles_along(task, v, 1)},
               {"tiles_per_image", tiles_per_image(task, v)},
               {"blocks_per_image", blocks_per_image(task, v)}};
  for (int i = 0; i < ING_COUNT_OF(sizes); i++) {
    ing_emit_size(launch, sizes[i].name, sizes[i].dim);
  }
  ing_emit_divider(launch, "per_image", blocks_per_image(task, v));
  ing_emit_divider(launch, "per_tile_row", tiles_along(task, v, 1));
  for (int axis = 0; axis < 2; axis++) {
    const char name = "HW"[axis];
    ing_emit(launch, "constexpr int KERNEL_%c = %d, STRIDE_%c = %d, DILATION_%c = %d, TILE_%c = %d, WHOLE_%c = %d;\n",
             name, (int)task->window.kernel[axis], name, (int)task->window.strides[axis], name,
             (int)task->window.dilations[axis], name, v->tile[axis], name,
             ing_dim_divisor(task->space.dims[1 + axis]) % v->tile[axis] == 0);
  }
}

static void emit_weights(ing_launch *launch, const ing_task *task, const variant *v) {
  const ing_access *w = &task->operands.items[1];
  ing_access taps = *w;
  for (int k = 0; k < 4; k++) {
    taps.shape[k] = w->shape[(k + 1) % 4];
    taps.strides[k] = w->strides[(k + 1) % 4];
  }
  const ing_dtype dtype = ing_compute_type(w->dtype);
  const int64_t pitch = ing_divide_up(ing_dim_value(w->shape[0]), 8) * 8;
  ing_emit_matrix(launch, "weights", &taps, dtype, task->window.kernel[0] * task->window.kernel[1] * v->group, pitch);
  ing_emit(launch, "typedef Lanes<Type_%s, %d, %d, %d> Weights;\nconstexpr int WEIGHT_PITCH = %d, CHANNELS = %d;\n",
           ing_dtype_suffix(dtype), v->width, v->width < 4 ? v->width : 4, v->width, (int)pitch,
           (int)ing_dim_value(w->shape[0]));
}

// New scratch for the blocks' sums, as [images, channels, blocks of an image].
static ing_access add_sums(ing_offer *offer, const variant *v) {
  const ing_dim images = offer->task->space.dims[0];
  const ing_dim channels = offer->task->space.dims[3];
  const ing_dim blocks = blocks_per_image(offer->task, v);
  const ing_access flat = ing_scratch_access(offer, ING_F32, ing_dim_mul(images, ing_dim_mul(blocks, channels)));
  return (ing_access){flat.buffer,
                      ING_F32,
                      3,
                      flat.offset,
                      {images, channels, blocks},
                      {ing_dim_mul(blocks, channels), flat.strides[0], channels}};
}

static void emit_depthwise(ing_offer *offer, const void *state) {
  const variant *v = state;
  const ing_task *task = offer->task;
  const ing_access *x = &task->operands.items[0];
  const ing_access sums = v->pools ? add_sums(offer, v) : (ing_access){0};
  ing_launch *launch = ing_add_launch(offer);
  ing_emit_epilogue(launch, task, "Out", v->width);
  emit_sizes(launch, task, v);
  emit_weights(launch, task, v);
  ing_emit(launch, "typedef %s Input;\nING_DEVICE auto input(const Params &p) { return %s; }\n",
           ing_lanes_type(launch, x, v->width, false), ing_emit_pointer(launch, x, false));
  ing_emit(launch,
           "ING_DEVICE float *sums(const Params &p) { return %s; }\nconstexpr bool POOLS = %d;\n"
           "constexpr int GROUP = %d, AHEAD = %d, SLOTS = %d, CHUNKS = %d, TILES = %d, ROUNDS = %d, THREADS = %d, "
           "RESIDENT_BLOCKS = %d;\n"
           "#include \"depthwise.cuh\"\n",
           v->pools ? ing_emit_pointer(launch, &sums, true) : "nullptr", v->pools, v->group, v->ahead, v->slots,
           v->chunks, v->tiles, v->rounds, v->threads, v->resident_blocks);
  launch->grid[0] = ing_dim_muli(ing_dim_mul(task->space.dims[0], blocks_per_image(task, v)), v->chunks);
  launch->threads = v->threads;
  launch->prefers_cache = ing_is_long(offer, task);
  if (v->gate) {
    ing_emit_gate(offer, v->gate, &sums);
  } else if (v->pools) {
    ing_emit_rows(offer, ing_pool_of(offer, task + 1, &sums));
  }
}

// Whether the next task sums the first write over each image's pixels.
static bool is_pooled(const ing_offer *offer) {
  const ing_access *to = &offer->task->writes.items[0].to;
  ing_access source;
  return ing_is_pool(ing_later_task(offer, 1), &source) && source.buffer == to->buffer && source.offset == to->offset &&
         ing_dtype_bits(to->dtype) >= 16 && ing_compute_type(offer->task->operands.items[0].dtype) == ING_F32 &&
         source.shape[0] == to->shape[0] && (ing_dim_is(to->shape[0], 1) || source.strides[0] == to->strides[0]) &&
         source.shape[1] == to->shape[3] && source.strides[1] == to->strides[3] &&
         source.shape[2] == ing_space_count(offer->task, 1, 3) &&
         source.strides[2] == ing_access_merged_stride(to, 1, 3);
}

static int taps_of(const ing_task *task, const variant *v) {
  return (int)(task->window.kernel[0] * task->window.kernel[1]) * v->group;
}

// Works out how far ahead a thread loads and how many blocks fit on a multiprocessor. Returns false if it would spill.
static bool budget_registers(const ing_task *task, variant *v) {
  const ing_window *window = &task->window;
  for (int axis = 0; axis < 2; axis++) {
    v->patch[axis] =
        (int)((v->tile[axis] - 1) * window->strides[axis] + (window->kernel[axis] - 1) * window->dilations[axis] + 1);
  }
  const int row_registers =
      v->patch[1] * (int)ing_divide_up(v->width * (int64_t)ing_dtype_size(task->operands.items[0].dtype), 4);
  const int open_rows = (int)fmin(
      v->tile[0], (double)ing_divide_up((window->kernel[0] - 1) * window->dilations[0] + 1, window->strides[0]));
  v->ahead = (int)fmin(v->patch[0] - 1, fmax(1, floor(40.0 / row_registers)));
  const int registers = 20 + (taps_of(task, v) + open_rows * v->tile[1] + 3 + (int)window->kernel[1]) * v->width +
                        (v->ahead + 1) * row_registers;
  v->resident_blocks = (int)fmax(1, floor(65536.0 / (v->threads * (double)registers)));
  return registers <= MOST_REGISTERS && v->patch[0] * v->patch[1] <= MOST_PATCH &&
         v->tile[0] * v->tile[1] * taps_of(task, v) * v->width <= MOST_PRODUCTS;
}

// Splits the channels among blocks so that few threads idle, and a pixel's piece is at least a cache line.
static void shape_block(const ing_task *task, variant *v, int threads) {
  const int64_t vectors = ing_divide_up(ing_dim_value(task->space.dims[3]), v->width);
  const int64_t tiles = (int64_t)fmax(1, (double)ing_dim_typical(tiles_per_image(task, v)));
  const int vector_bytes = v->width * (int)ing_dtype_size(task->operands.items[0].dtype);
  double best = 0;
  for (int slots = 1; slots <= threads && slots <= vectors; slots++) {
    const int64_t chunks = ing_divide_up(vectors, slots);
    const int64_t blocks = ing_divide_up(tiles, threads / slots);
    const int64_t rows = ing_divide_up(tiles, blocks);
    const int64_t used = ing_divide_up(slots * rows, 32) * 32;
    const int piece = slots * vector_bytes;
    const double lines = chunks == 1 || piece % 128 == 0 ? 1
                         : piece % 32 == 0               ? piece / (piece + 24.0)
                                                         : piece / (piece + 96.0);
    const double score =
        (double)(vectors * tiles) / (double)(chunks * blocks * used) * lines * (1 + 0.02 * log2((double)(rows * used)));
    if (score > best) {
      best = score;
      v->slots = slots;
      v->chunks = (int)chunks;
      v->tiles = (int)rows;
      v->threads = (int)used;
    }
  }
}

static double estimate_us(const ing_offer *offer, const variant *v) {
  const ing_task *task = offer->task;
  const double outputs = v->tile[0] * v->tile[1];
  const double loads = v->patch[0] * v->patch[1];
  const double narrow = ing_dtype_size(task->operands.items[0].dtype) < 4;
  const double work = 25 + outputs * (v->width * (taps_of(task, v) + 6) + 6) + loads * (3 + narrow * v->width);
  const double setup = 40 + taps_of(task, v) * (1 + v->width / 2.0);
  const double blocks =
      fmax(1, (double)(ing_dim_typical(ing_dim_mul(task->space.dims[0], blocks_per_image(task, v))) * v->chunks));
  const double per_multiprocessor = ceil(blocks / offer->gpu->multiprocessors);
  const double waves = ceil(per_multiprocessor / v->resident_blocks);
  const double warps = per_multiprocessor * v->threads / 32;
  // The first wave sets itself up while the kernel before still runs.
  const double issue_us = fmax(ceil(warps / 4), 1.5) * (work * v->rounds + setup * (waves - 0.7) / waves) / 1500;
  const double waiting_us =
      0.45 * (waves * v->rounds * (1 + 0.3 * (v->patch[0] - 1 - v->ahead) / (v->ahead + 1)) + 0.6 * (waves - 1) - 1);
  const double reread = loads / (outputs * (double)(task->window.strides[0] * task->window.strides[1]));
  const double bytes = ing_task_estimate(offer->schedule, task, NULL).bytes * (0.9 + 0.06 * reread);
  const double memory_us = ing_streaming_us(offer, bytes, blocks) - ing_streaming_us(offer, 0, 1);
  return ing_streaming_us(offer, 0, 1) + hypot(memory_us, issue_us + 0.5 * waiting_us) + 0.2 * v->pools;
}

static void add_variant(ing_offer *offer, const variant *v, double extra_us) {
  const char *rounds = v->rounds > 1 ? ing_arena_format(offer->arena, "x%d", v->rounds) : "";
  const char *name = ing_arena_format(offer->arena, "depthwise_%s_%dx%dx%d_%dx%d%s%s%s",
                                      ing_dtype_suffix(offer->task->operands.items[0].dtype), v->tile[0], v->tile[1],
                                      v->width, v->slots, v->tiles, rounds, v->pools ? "+" : "",
                                      v->gate    ? v->gate->name
                                      : v->pools ? "pool"
                                                 : "");
  ing_add_candidate(offer, (ing_candidate){name, v->gate ? 4 : 1 + v->pools, estimate_us(offer, v) + extra_us,
                                           emit_depthwise, ing_arena_copy(offer->arena, v, 1, sizeof(*v))});
}

static void add_variants(ing_offer *offer, variant v, bool pooled) {
  add_variant(offer, &v, 0);
  if (!pooled) {
    return;
  }
  v.pools = true;
  const int64_t parts = ing_dim_typical(blocks_per_image(offer->task, &v));
  const ing_gate_list gates = ing_plan_gates(offer, 1, parts, ING_F32);
  for (int i = 0; i < gates.count && i < 2; i++) {
    v.gate = &gates.items[i];
    add_variant(offer, &v, v.gate->estimate_us);
  }
  if (gates.count == 0) {
    add_variant(offer, &v, ing_streaming_us(offer, 0, 1) + 0.002 * (double)parts);
  }
}

// The channels in a group, if this family can run the task; else 0.
static int group_size(const ing_offer *offer) {
  const ing_task *task = offer->task;
  if (task->kind != ING_TASK_CONV || task->window.rank != 2 || !ing_can_pack(offer, &task->operands.items[1])) {
    return 0;
  }
  const ing_access *w = &task->operands.items[1];
  const ing_dtype compute = ing_compute_type(task->operands.items[0].dtype);
  const int64_t group = ing_dim_value(w->shape[3]);
  bool fits = (compute == ING_F32 || compute == ING_I32) && compute == ing_compute_type(w->dtype) &&
              (group == 1 || group == 2 || group == 4) && ing_dim_is(task->space.dims[3], group * task->groups);
  for (int axis = 0; axis < 2; axis++) {
    fits &= task->window.kernel[axis] <= 64 && task->window.strides[axis] <= 64 && task->window.dilations[axis] <= 64;
  }
  return fits ? (int)group : 0;
}

void ing_offer_depthwise(ing_offer *offer) {
  static const int tiles[][2] = {{1, 1}, {1, 2}, {2, 2}, {1, 4}, {2, 4}, {4, 2}, {4, 4}, {8, 2}, {8, 4}, {4, 8},
                                 {3, 4}, {5, 4}, {3, 5}, {5, 5}, {1, 7}, {2, 7}, {7, 1}, {7, 2}, {7, 4}, {16, 2}};
  const ing_task *task = offer->task;
  const int group = group_size(offer);
  if (!group) {
    return;
  }
  const bool pooled = is_pooled(offer);
  const int widest = ing_vector_length(offer, &task->operands.items[0], 8, false);
  for (int width = group; width == group || width <= widest; width *= 2) {
    for (int t = 0;
         t < ING_COUNT_OF(tiles) && (2 * width > widest || width * ing_dtype_size(task->operands.items[0].dtype) >= 4);
         t++) {
      variant v = {.group = group, .width = width, .tile = {tiles[t][0], tiles[t][1]}, .rounds = 1};
      shape_block(task, &v, 128);
      if (!budget_registers(task, &v)) {
        continue;
      }
      add_variants(offer, v, pooled);
      const int64_t blocks = ing_dim_typical(ing_dim_mul(task->space.dims[0], blocks_per_image(task, &v))) * v.chunks;
      if (blocks >= INT64_C(8) * v.resident_blocks * offer->gpu->multiprocessors &&
          ing_dim_typical(blocks_per_image(task, &v)) >= 16) {
        v.rounds = 4;
        add_variants(offer, v, pooled);
      }
    }
  }
}
