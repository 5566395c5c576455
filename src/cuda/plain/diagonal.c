// Depthwise float16 convolution on the tensor cores, alone or with the 1x1 convolution that feeds it, whose wide result
// then never reaches memory. kernels/diagonal.cuh has the method.
#include <math.h>
#include <string.h>

#include "cuda/gemm/neighbours.h"
#include "cuda/plain/tiles.h"
#include "ir/eval.h"
#include "ir/scalar.h"

enum { CHUNK = 32, PIXEL_BYTES = 80, MOST_DEPTH = 96, MOST_KERNEL = 7, MOST_REGISTERS = 240, OFFERED = 8 };

typedef struct problem {
  const ing_task *conv, *expansion;
  ing_access input;   // [images, height, width, channels]: of the expansion, if there is one
  ing_access matrix;  // the expansion's weights, as [channels, depth]
  int depth, chunk_count, kernel[2];
  int64_t images, output[2], input_upper[2];
  double bytes, special_ops[2];  // the latter for a value of the expansion, and for one of the result
} problem;

typedef struct variant {
  ing_tiling tiling;
  const problem *problem;
  int strip_height, teams, chunks;
  int inside[2], shared_bytes, resident_blocks;
  double estimate_us;
} variant;

typedef struct packing {
  const char *data;
  ing_strided source;
  ing_dtype dtype;
} packing;

static unsigned half_at(const packing *p, int64_t channel, int64_t offset) {
  const int64_t index = p->source.offset + channel * p->source.strides[0] + offset;
  return channel < p->source.shape[0] ? ing_store_f16((float)ing_read_element(p->dtype, p->data, index).f) : 0;
}

static int tap_vectors(int64_t height, int64_t width) { return (int)ing_divide_up(height * width, 4); }

// For each group of 8 channels and each 4 taps, a word for each channel, with its weight in the half on the diagonal.
static void pack_taps(const void *state, int chunk, void *out) {
  const packing *p = state;
  const int height = (int)p->source.shape[1];
  const int width = (int)p->source.shape[2];
  const int paired = width / 2 * 2;
  const size_t group_words = (size_t)tap_vectors(height, width) * 32;
  uint32_t *words = memset((uint32_t *)out + (size_t)chunk * 4 * group_words, 0, 16 * group_words);
  for (int c = 0; c < CHUNK; c++) {
    const int group = c / 16 * 2 + c / 2 % 2;
    const int row = c % 16 / 4 * 2 + c % 2;
    for (int tap = 0; tap < height * width; tap++) {
      const int ky = tap / width;
      const int kx = tap % width;
      const int index = kx < paired ? ky * paired + kx : height * paired + ky;
      const unsigned bits =
          half_at(p, (int64_t)chunk * CHUNK + c, ky * p->source.strides[1] + kx * p->source.strides[2]);
      words[group * group_words + (size_t)(index / 4 * 8 + row) * 4 + index % 4] = bits << c % 2 * 16;
    }
  }
}

// For each 8 terms a vector for each lane, in which the two halves of one instruction's operand are neighbours.
static void pack_expansion(const void *state, int chunk, void *out) {
  const packing *p = state;
  const int vectors = (int)p->source.shape[1] / 8;
  uint32_t *words = (uint32_t *)out + (size_t)chunk * vectors * 128;
  for (int i = 0; i < vectors * 128; i++) {
    const int vector = i / 128;
    const int column = i % 128 / 16;
    const bool is_alone = vector == vectors / 2 * 2;
    const int word = is_alone ? i % 4 : vector % 2 * 2 + i % 4 / 2;
    const int64_t k = 8 * (is_alone ? vector : vector / 2 * 2 + i % 2) + i % 16 / 4 * 2;
    const int64_t channel = (int64_t)chunk * CHUNK + column / 4 * 16 + word * 4 + column % 4;
    words[i] = half_at(p, channel, k * p->source.strides[1]) | half_at(p, channel, (k + 1) * p->source.strides[1])
                                                                   << 16;
  }
}

static void emit_weights(ing_launch *launch, const char *name, const ing_access *source, int chunk_bytes,
                         void (*pack)(const void *, int, void *)) {
  const ing_offer *offer = launch->offer;
  packing *p = ING_NEW(offer->arena, packing, 1);
  *p = (packing){offer->schedule->buffers.items[source->buffer].data, ing_access_eval(source, NULL), source->dtype};
  const int chunks = (int)ing_divide_up(p->source.shape[0], CHUNK);
  const ing_weights weights = {ing_packing_key(name, source), (size_t)chunks * chunk_bytes, ING_F16, chunks, pack, p};
  ing_emit(launch, "ING_DEVICE auto %s(const Params &p) { return (const Words<16> *)%s; }\n", name,
           ing_emit_weights(launch, &weights));
}

static void emit_diagonal(ing_offer *offer, const void *state) {
  const variant *v = state;
  const problem *p = v->problem;
  ing_access sums;
  ing_launch *launch = ing_begin_tiled(offer, &v->tiling, &p->input, 4, &sums);
  emit_weights(launch, "diagonals", &p->conv->operands.items[1], 4 * 128 * tap_vectors(p->kernel[0], p->kernel[1]),
               pack_taps);
  if (p->expansion) {
    ing_emit_epilogue(launch, p->expansion, "Expanded", 2);
    emit_weights(launch, "expanding_weights", &p->matrix, 2 * CHUNK * p->depth, pack_expansion);
  }
  launch->threads = 64 * v->teams;
  launch->shared_bytes = v->shared_bytes;
  ing_emit(launch,
           "#define DEPTH %d\nconstexpr int STRIP_H = %d, CHUNKS = %d, INSIDE_H = %d, INSIDE_W = %d;\n"
           "constexpr int THREADS = %d, RESIDENT_BLOCKS = %d, SHARED_BYTES = %d;\n"
           "#include \"reducers.cuh\"\n#include \"diagonal.cuh\"\n",
           p->depth, v->strip_height, v->chunks, v->inside[0], v->inside[1], launch->threads, v->resident_blocks,
           v->shared_bytes);
  const ing_dim tiles = ing_dim_mul(p->conv->space.dims[0], ing_parts_per_image(&v->tiling));
  launch->grid[0] = ing_dim_muli(tiles, ing_divide_up(p->chunk_count, v->chunks));
  ing_end_tiled(offer, &v->tiling, &sums);
}

static int input_extent(const problem *p, int axis, int outputs) {
  const ing_window *window = &p->conv->window;
  return (int)((outputs - 1) * window->strides[axis] + (window->kernel[axis] - 1) * window->dilations[axis] + 1);
}

// Works out the variant's shared memory and how many blocks fit on a multiprocessor. Returns false if none does.
static bool size_block(const ing_gpu *gpu, variant *v) {
  const problem *p = v->problem;
  const int threads = 64 * v->teams;
  int patch[2];
  for (int axis = 0; axis < 2; axis++) {
    patch[axis] = input_extent(p, axis, v->tiling.tile[axis]);
    v->inside[axis] = patch[axis] < p->input_upper[axis] ? patch[axis] : (int)p->input_upper[axis];
  }
  const int64_t stride = p->conv->window.strides[1];
  const int64_t sets = ing_divide_up((int64_t)v->inside[0] * v->inside[1], 16);
  const int64_t input_bytes = p->depth ? sets * 16 * (p->depth / 8 | 1) * 16 : 16;
  v->shared_bytes =
      (int)((patch[0] * ing_divide_up(patch[1], stride) * stride + 1) * PIXEL_BYTES + 2 * threads + input_bytes);
  const int64_t turns = ing_divide_up(p->depth ? sets * 32 : sets * 64, threads);
  const int source = (int)(p->depth ? 2 * turns + p->depth / 2 + 8 : 6 * turns);
  const int open_rows =
      (int)fmin(v->strip_height, 1 + ceil((double)input_extent(p, 0, 1) / (double)p->conv->window.strides[0]));
  const int sliding = 8 * open_rows + 20;
  const int registers = 36 + 8 * tap_vectors(p->kernel[0], p->kernel[1]) +
                        (v->chunks > 1 ? source + sliding : (int)fmax(source + 24, sliding));
  const int by_shared = gpu->shared_per_multiprocessor / (v->shared_bytes + 1024);
  v->resident_blocks = (int)fmin(fmin(by_shared, 768.0 / threads), floor(65536.0 / (threads * registers)));
  return v->resident_blocks > 0 && v->shared_bytes <= gpu->shared_per_block && registers <= MOST_REGISTERS &&
         turns <= (p->depth ? 10 : 16) && v->inside[1] < 256;
}

static double estimate_us(const ing_offer *offer, const variant *v) {
  const problem *p = v->problem;
  const double cycles_per_us = 1700;
  const int warps = 2 * v->teams;
  const double sets = ceil(v->inside[0] * v->inside[1] / 16.0);
  const int columns = v->tiling.tile[0] / v->strip_height * v->tiling.tile[1];
  const double slides = 2 * ceil(columns / 16.0);
  const double loads = input_extent(p, 0, v->strip_height) * p->kernel[1];
  const double products = v->strip_height * p->kernel[0] * p->kernel[1];
  // Instructions for a set of 16 pixels and for a slide; then cycles for a chunk, by each unit that may be the limit.
  const double filling = p->depth ? p->depth * 0.35 + 16 * (3.5 + 3 * p->special_ops[0]) : 10;
  const double sliding = 30 + loads + 1.25 * products + 8 * v->strip_height * (6 + 3 * p->special_ops[1]);
  const double issue = (sets * filling + slides * sliding + warps * (70 + p->depth / 8.0)) / 4;
  const double shared = sets * (p->depth / 4.0 + 12) + slides * loads * 4;
  const double tensor = (sets * p->depth / 4 + slides * products) * 1.6;
  const double special = 32 * sets * p->special_ops[0] + 16 * slides * v->strip_height * p->special_ops[1];
  const double busy = 1.1 * sqrt(sqrt(pow(issue, 4) + pow(shared, 4) + pow(tensor, 4) + pow(special, 4)));
  const double alone = 250 + fmax(2.2 * (ceil(sets / warps) * filling + ceil(slides / warps) * sliding), busy);

  const double tiles = (double)(p->images * ing_divide_up(p->output[0], v->tiling.tile[0]) *
                                ing_divide_up(p->output[1], v->tiling.tile[1]));
  const double blocks = fmax(1, tiles * (double)ing_divide_up(p->chunk_count, v->chunks));
  const double each = ceil(blocks / offer->gpu->multiprocessors);
  const double waves = ceil(each / v->resident_blocks);
  const double input_bytes = sets * 32 * (p->depth ? p->depth : CHUNK * v->chunks);
  const double starting = warps * 50 + v->shared_bytes / 200.0 + sets * p->depth / 12;
  // Each warp loads its own copy of the expansion's weights; and prefetching takes registers, so fewer warps hide
  // the barriers.
  const double chunk_cycles = (busy + warps * p->depth * 1.5) * (v->chunks == 1 ? 1 : p->depth ? 1.25 : 1.9);
  const double work = each * (v->chunks * chunk_cycles + starting) - starting / 2;
  const double latency = waves * (v->chunks * alone + 2000 + starting + input_bytes / v->chunks / 30) - 1600 - starting;
  const double memory_us =
      fmax(ing_streaming_us(offer, p->bytes, blocks) - ing_streaming_us(offer, 0, 1), each * input_bytes / 4e4);
  return ing_streaming_us(offer, 0, 1) +
         cbrt(pow(work / cycles_per_us, 3) + pow(latency / cycles_per_us, 3) + pow(memory_us, 3));
}

static int64_t likeness(const variant *v) {
  return (ing_power_of_two_above(v->tiling.tile[0] * v->tiling.tile[1]) * 16 + v->teams) * 2 + (v->chunks > 1);
}

// Keeps the best few, and only the best one of those that are alike, since the estimates err alike.
static void consider(const ing_offer *offer, variant *best, variant v) {
  if (!size_block(offer->gpu, &v)) {
    return;
  }
  v.estimate_us = estimate_us(offer, &v);
  variant *rival = best;
  for (variant *other = best; other < best + OFFERED; other++) {
    if (other->problem && likeness(other) == likeness(&v)) {
      rival = other;
      break;
    }
    rival = other->estimate_us > rival->estimate_us ? other : rival;
  }
  *rival = v.estimate_us < rival->estimate_us ? v : *rival;
}

static void consider_blocks(const ing_offer *offer, variant *best, variant v) {
  const int columns = v.tiling.tile[0] / v.strip_height * v.tiling.tile[1];
  for (v.teams = 1; v.teams <= 8 && 16 * v.teams < 2 * columns + 16; v.teams *= 2) {
    v.chunks = 0;
    for (int blocks = 1; v.chunks != 1; blocks += 1 + blocks / 3) {
      const int chunks = (int)ing_divide_up(v.problem->chunk_count, blocks);
      if (chunks != v.chunks) {
        v.chunks = chunks;
        consider(offer, best, v);
      }
    }
  }
}

static void offer_variants(ing_offer *offer, const problem *p) {
  static const int widths[] = {4, 8, 16, 32};
  static const int heights[] = {1, 2, 3, 4, 5, 7, 8};
  variant best[OFFERED];
  for (int i = 0; i < OFFERED; i++) {
    best[i] = (variant){.estimate_us = INFINITY};
  }
  for (int w = 0; w < 2 * ING_COUNT_OF(widths); w++) {
    // Each width, and the one near it that cuts the image evenly.
    const int nominal = widths[w / 2];
    const int even = (int)ing_divide_up(p->output[1], (int64_t)fmax(1, round((double)p->output[1] / nominal)));
    const int width = w % 2 ? even : nominal;
    for (int h = 0; h < ING_COUNT_OF(heights) && (w % 2 == 0 || even != nominal); h++) {
      for (int strips = 1; strips <= 8 && (strips - 1) * heights[h] < p->output[0] && strips * width <= 128; strips++) {
        consider_blocks(offer, best, (variant){{p->conv, {strips * heights[h], width}, 1}, p, heights[h]});
      }
    }
  }
  for (const variant *v = best; v < best + OFFERED; v++) {
    if (v->problem) {
      const char *name =
          ing_arena_format(offer->arena, "diagonal%s_%dx%dx%d_strip%d_warps%d", p->expansion ? "_expand" : "",
                           v->tiling.tile[0], v->tiling.tile[1], CHUNK * v->chunks, v->strip_height, 2 * v->teams);
      ing_offer_tiled(offer, (ing_candidate){name, 1, v->estimate_us, emit_diagonal, v}, sizeof(*v));
    }
  }
}

static bool has_whole_vectors(const ing_offer *offer, const ing_access *x) {
  return x->dtype == ING_F16 && ing_dim_divisor(x->shape[x->rank - 1]) % 8 == 0 &&
         ing_vector_length(offer, x, 8, false) == 8;
}

static bool describe_conv(const ing_offer *offer, const ing_task *conv, problem *p) {
  if (!ing_can_tile(offer, conv) || !ing_dim_is(conv->space.dims[3], conv->groups) ||
      !ing_dim_is(conv->operands.items[1].shape[3], 1) || conv->multiply_type != ING_F16 ||
      !has_whole_vectors(offer, &conv->operands.items[0])) {
    return false;
  }
  const ing_window *window = &conv->window;
  *p = (problem){.conv = conv, .input = conv->operands.items[0], .images = ing_dim_typical(conv->space.dims[0])};
  p->chunk_count = (int)ing_divide_up(ing_dim_value(conv->space.dims[3]), CHUNK);
  p->bytes = ing_task_estimate(offer->schedule, conv, NULL).bytes;
  p->special_ops[1] = ing_special_ops(offer, conv);
  bool fits = window->strides[1] == 1 || (window->strides[1] == 2 && window->dilations[1] == 1);
  for (int axis = 0; axis < 2; axis++) {
    p->kernel[axis] = (int)window->kernel[axis];
    p->output[axis] = ing_dim_typical(conv->space.dims[1 + axis]);
    p->input_upper[axis] = ing_dim_upper(p->input.shape[1 + axis]);
    // An empty input has no pixel to stand in for those that do not exist.
    const bool has_pixels =
        ing_dim_lower(p->input.shape[1 + axis]) > 0 || ing_dim_lower(conv->space.dims[1 + axis]) <= 0;
    fits &= p->kernel[axis] <= MOST_KERNEL && p->output[axis] > 0 && has_pixels && p->input_upper[axis] > 0;
  }
  return fits;
}

// Whether the offered task is a product whose rows are the pixels of the convolution's input, and of nothing else's.
static bool describe_expansion(const ing_offer *offer, problem *p) {
  const ing_task *task = offer->task;
  const ing_access *to = ing_private_result(offer);
  if (!to || !ing_has_fixed_matrix(offer, task, &p->matrix) || task->multiply_type != ING_F16) {
    return false;
  }
  const ing_access *a = &task->operands.items[0];
  const ing_access *x = &p->conv->operands.items[0];
  const ing_dim step = ing_access_merged_stride(a, 0, a->rank - 1);
  const ing_dim pixel_step = ing_access_merged_stride(x, 0, 3);
  const ing_dim pixels = ing_dim_product(offer->schedule->graph, 3, x->shape);
  if (!step || !pixel_step || !has_whole_vectors(offer, a) || x->buffer != to->buffer || x->offset != to->offset ||
      pixel_step != ing_access_merged_stride(to, 0, to->rank - 1) || !ing_dim_is(to->strides[to->rank - 1], 1) ||
      pixels != ing_space_count(task, 0, to->rank - 1) || x->shape[3] != to->shape[to->rank - 1] ||
      ing_dim_value(p->matrix.shape[1]) > MOST_DEPTH) {
    return false;
  }
  const ing_dim row_step = ing_dim_mul(step, x->shape[2]);
  p->expansion = task;
  p->depth = (int)ing_dim_value(p->matrix.shape[1]);
  p->input = (ing_access){a->buffer,
                          a->dtype,
                          4,
                          a->offset,
                          {x->shape[0], x->shape[1], x->shape[2], p->matrix.shape[1]},
                          {ing_dim_mul(row_step, x->shape[1]), row_step, step, x->strides[3]}};
  p->bytes += 2 * (double)ing_dim_typical(pixels) * (double)(p->depth - ing_dim_value(x->shape[3]));
  p->special_ops[0] = ing_special_ops(offer, task);
  return true;
}

void ing_offer_diagonal(ing_offer *offer) {
  problem p;
  if (describe_conv(offer, offer->task, &p) ||
      (describe_conv(offer, ing_later_task(offer, 1), &p) && describe_expansion(offer, &p))) {
    offer_variants(offer, ing_arena_copy(offer->arena, &p, 1, sizeof(p)));
  }
}
