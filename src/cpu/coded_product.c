// Matrix products whose weights alone are quantised. The weights stay in memory as codes.
//
// A few rows are multiplied by the codes as those stream past, which takes no longer than reading them. For more rows,
// a chunk of a panel at a time is expanded into the cache, and multiplied as any other.
#include <math.h>
#include <string.h>

#include "cpu/boxes.h"
#include "cpu/epilogue.h"
#include "cpu/panels.h"

#define MOST_STREAMED_ROWS 12  // with 32 registers
#define MOST_SPLIT_ROWS 3
#define BOX_ROWS 192
#define CHUNK_DEPTH 256
#define STREAMED_COLS 512  // whose sums go through the epilogue together

typedef struct coded_weights {
  ing_cpu_codes packed;
  ing_cpu_view codes, scales, zeros;
  int64_t lanes;
} coded_weights;

typedef struct coded_plan {
  ing_cpu_epilogue_plan epilogue;
  const coded_weights *weights;
} coded_plan;

typedef struct bound_coded {
  const ing_cpu_kernels *kernels;
  const ing_cpu_codes *codes;
  ing_cpu_epilogue epilogue;
  ing_cpu_view a;
  ing_cpu_op *read;
  bool is_streamed;
  int64_t cols, box_rows, pitch;  // the rows of a box are copied as ING_F32, in whole words of codes
  int64_t width, job_cols, jobs_across;
  const int64_t *row_offsets;
  ing_cpu_digit_kernels digits;  // or NULLs
  int64_t groups;                // of digits, in a row
  int64_t sums_at, chunk_at, digits_at, is_split_at;
} bound_coded;

static void read_box(const bound_coded *product, ing_cpu_worker *worker, ing_cpu_region region) {
  const ing_cpu_view *a = &product->a;
  const int64_t depth = a->shape[1];
  ing_cpu_copy(product->read, (ing_cpu_block){worker->scratch, product->pitch, 4},
               (ing_cpu_block){ing_cpu_address(worker, a) + region.row * a->strides[0], a->strides[0], a->strides[1]},
               region.rows, depth);
  for (int64_t row = 0; row < region.rows; row++) {
    memset(worker->scratch + row * product->pitch + depth * 4, 0, (size_t)(product->pitch - depth * 4));
  }
}

static ing_cpu_block find_digits(const bound_coded *product, const ing_cpu_worker *worker) {
  return (ing_cpu_block){worker->scratch + product->digits_at, product->groups * (int64_t)sizeof(ing_cpu_digits)};
}

static bool split_box(const bound_coded *product, const ing_cpu_worker *worker, int64_t rows) {
  const ing_cpu_block to = find_digits(product, worker);
  bool is_split = product->digits.split;
  for (int64_t row = 0; is_split && row < rows; row++) {
    is_split = product->digits.split(worker->scratch + row * product->pitch, product->groups,
                                     (ing_cpu_digits *)(to.data + row * to.pitch));
  }
  return is_split;
}

static void multiply_expanded(const bound_coded *product, const ing_cpu_worker *worker, ing_cpu_region region,
                              const ing_cpu_output *out) {
  const int64_t depth = product->a.shape[1], lanes = product->kernels->lanes;
  char *chunk = worker->scratch + product->chunk_at;
  for (int64_t k = 0; k < depth; k += CHUNK_DEPTH) {
    const int64_t end = ing_min(k + CHUNK_DEPTH, depth);
    for (int64_t col = 0; col < region.cols; col += lanes) {
      product->kernels->narrow->expand_codes(product->codes, region.col + col, k, end,
                                             (ing_cpu_block){chunk + col * 4, ing_round_up(region.cols, lanes) * 4});
    }
    const ing_cpu_gemm gemm = {worker->scratch + k * 4,
                               product->row_offsets,
                               product->row_offsets,
                               region.rows,
                               1,
                               end - k,
                               chunk,
                               region.cols,
                               .resumes = k > 0,
                               .out = end == depth ? *out : (ing_cpu_output){out->data, out->pitch}};
    product->kernels->find_gemm(ING_F32)(&gemm);
  }
}

static void run_coded(const void *state, ing_cpu_worker *worker, int64_t job) {
  const bound_coded *product = state;
  const int64_t box = job / product->jobs_across, first = job % product->jobs_across * product->job_cols;
  const int64_t end = ing_min(first + product->job_cols, product->cols), row = box * product->box_rows;
  ing_cpu_region region = {row, ing_min(product->a.shape[0] - row, product->box_rows)};
  bool *is_split = (bool *)worker->scratch + product->is_split_at;
  if (worker->prepared != box) {
    read_box(product, worker, region);
    *is_split = split_box(product, worker, region.rows);
    worker->prepared = box;
  }
  for (region.col = first; region.col < end; region.col += product->width) {
    region.cols = ing_min(end - region.col, product->width);
    ing_cpu_output out;
    ing_cpu_open_output(&product->epilogue, worker, region.row, region.col, worker->scratch + product->sums_at,
                        region.cols * 4, &out);
    if (product->is_streamed) {
      const ing_cpu_block rows =
          *is_split ? find_digits(product, worker) : (ing_cpu_block){worker->scratch, product->pitch};
      const ing_cpu_coded_gemm gemm = {rows, region.rows, product->codes, region.col, region.cols, out};
      (*is_split ? product->digits.gemm : product->kernels->narrow->coded_gemm)(&gemm);
    } else {
      multiply_expanded(product, worker, region, &out);
    }
    ing_cpu_close_output(&product->epilogue, worker, &out, region);
  }
}

static void bind_coded(ing_cpu_binder *binder, const void *state) {
  const coded_plan *plan = state;
  const ing_cpu_kernels *kernels = binder->kernels;
  bound_coded *product = ING_NEW(binder->arena, bound_coded, 1);
  *product = (bound_coded){kernels, &plan->weights->packed, .cols = plan->weights->codes.shape[1],
                           .a = ing_cpu_bind_view(binder, &plan->epilogue.code->task->operands.items[0])};
  const int64_t rows = product->a.shape[0], depth = product->a.shape[1],
                panel = kernels->panel_vectors * kernels->lanes;
  if (rows == 0 || product->cols == 0) {
    return;
  }
  product->epilogue = ing_cpu_bind_epilogue(binder, &plan->epilogue, ING_F32);
  product->read = ing_cpu_find_copy(kernels, ING_F32, product->a.dtype);
  product->is_streamed = rows <= (kernels->panel_vectors == 4 ? MOST_STREAMED_ROWS : 2) || depth == 0;
  const ing_cpu_codes *codes = product->codes;
  if (rows <= MOST_SPLIT_ROWS && codes->bits == 4 &&
      (codes->blocks == 1 || codes->block_words * 8 % ING_CPU_DIGIT_GROUP == 0)) {
    product->digits = kernels->narrow->find_digit_kernels(kernels->extensions);
    product->groups = ing_divide_up(depth, ING_CPU_DIGIT_GROUP);
    product->is_streamed |= product->digits.split != NULL;
  }
  product->width = product->is_streamed ? STREAMED_COLS : panel;
  product->box_rows = ing_cpu_even_part(rows, BOX_ROWS);
  product->pitch =
      ing_round_up(depth, ING_CPU_DIGIT_GROUP) * 4 + 64;  // so that the rows fall in different sets of the cache
  product->row_offsets = ing_cpu_list_offsets(binder->arena, &product->box_rows, &product->pitch, 1);

  const double cycles = (double)(rows + 1) * (double)product->cols * (double)depth / (2.0 * kernels->lanes);
  const int64_t boxes = ing_divide_up(rows, product->box_rows);
  const int64_t across = ing_divide_up(ing_cpu_job_target(binder, cycles), boxes);
  product->job_cols = ing_round_up(ing_divide_up(product->cols, across), product->is_streamed ? kernels->lanes : panel);
  product->jobs_across = ing_divide_up(product->cols, product->job_cols);
  int64_t used = 0;
  ing_cpu_reserve(binder, &used, product->box_rows * product->pitch);
  product->sums_at = ing_cpu_reserve(binder, &used, product->box_rows * product->width * 4);
  product->chunk_at = ing_cpu_reserve(binder, &used, product->is_streamed ? 0 : CHUNK_DEPTH * panel * 4);
  product->digits_at =
      ing_cpu_reserve(binder, &used, product->box_rows * product->groups * (int64_t)sizeof(ing_cpu_digits));
  product->is_split_at = ing_cpu_reserve(binder, &used, sizeof(bool));
  ing_cpu_add_phase(binder, (ing_cpu_phase){run_coded, product, boxes * product->jobs_across}, cycles);
}

static const char *element_of(const ing_cpu_view *view, int64_t row, int64_t col) {
  return view->constant + view->offset + row * view->strides[0] + col * view->strides[1];
}

static float read_float(const ing_cpu_view *view, int64_t row, int64_t col) {
  float x = 0;
  memcpy(&x, element_of(view, row, col), sizeof x);
  return x;
}

static uint8_t nearest_byte(float x) { return x > 0 && x <= UINT8_MAX ? (uint8_t)lrintf(x) : 0; }

static int has_fractions(const ing_cpu_view *zeros, const void *state) {
  (void)state;
  for (int64_t block = 0; block < zeros->shape[0]; block++) {
    for (int64_t col = 0; col < zeros->shape[1]; col++) {
      const float zero = read_float(zeros, block, col);
      if (zero != (float)nearest_byte(zero)) {
        return true;
      }
    }
  }
  return false;
}

static void pack_strip(const void *state, int64_t strip) {
  const coded_weights *weights = state;
  const ing_cpu_codes *packed = &weights->packed;
  const int64_t lanes = weights->lanes, first = strip * lanes, per_word = 32 / packed->bits,
                depth = weights->codes.shape[0];
  const int64_t cols = ing_min(weights->codes.shape[1] - first, lanes), step = weights->codes.strides[0];
  uint32_t *words = (uint32_t *)packed->words + strip * packed->strip_words * lanes;
  for (int64_t k = 0; k < depth; k += per_word, words += lanes) {
    for (int64_t col = 0; col < cols; col++) {
      const uint8_t *codes = (const uint8_t *)element_of(&weights->codes, k, first + col);
      uint32_t word = 0;
      for (int64_t i = ing_min(depth - k, per_word) - 1; i >= 0; i--) {
        word = word << packed->bits | (codes[i * step] & ((1U << packed->bits) - 1));
      }
      words[col] = word;
    }
  }
  for (int64_t block = 0, at = strip * packed->blocks * lanes; block < packed->blocks; block++, at += lanes) {
    for (int64_t col = 0; col < cols; col++) {
      const float zero = read_float(&weights->zeros, block, first + col);
      packed->scales[at + col] = read_float(&weights->scales, block, first + col);
      packed->zeros[at + col] = (char)nearest_byte(zero);
      if (packed->fractions) {
        packed->fractions[at + col] = zero - (float)nearest_byte(zero);
      }
    }
  }
}

static const coded_weights *pack_weights(ing_cpu_planner *planner, const ing_task *task) {
  coded_weights *weights = ING_NEW(planner->arena, coded_weights, 1);
  ing_cpu_view *views[] = {&weights->codes, &weights->scales, &weights->zeros};
  ing_key way = ING_CPU_WAY("codes", task->weight_block);
  for (int i = 0; i < ING_COUNT_OF(views); i++) {
    if (!ing_cpu_view_constant(planner, &task->operands.items[i + 1], 0, views[i])) {
      ing_raise(planner->arena, ing_error(ING_INTERNAL, "packed weights must be constants"));
    }
    way = ing_cpu_add_view(planner, way, views[i]);
  }
  const int bits = ing_dtype_bits(weights->codes.dtype);
  const int64_t lanes = weights->lanes = planner->kernels->lanes,
                strips = ing_divide_up(weights->codes.shape[1], lanes);
  const int64_t blocks = weights->scales.shape[0], terms = strips * blocks * lanes;
  ing_cpu_codes *packed = &weights->packed;
  *packed = (ing_cpu_codes){bits, ing_divide_up(weights->codes.shape[0], 32 / bits),
                            ing_divide_up(task->weight_block, 32 / bits), blocks};
  const bool needs_fractions =
      ing_cpu_test_constant(planner, &weights->zeros, ING_CPU_WAY("has fractions", 0), has_fractions, NULL);
  const int64_t scales_at = ing_round_up((strips * packed->strip_words + ING_CPU_DIGIT_GROUP / 8) * lanes * 4, 64);
  const int64_t zeros_at = scales_at + ing_round_up(terms * 4, 64), fractions_at = zeros_at + ing_round_up(terms, 64);
  char *memory = NULL;
  if (ing_cpu_claim_weights(planner, &weights->codes, way, fractions_at + (needs_fractions ? terms * 4 : 0), &memory)) {
    ing_cpu_read_constant(planner, &weights->scales);
    ing_cpu_read_constant(planner, &weights->zeros);
    ing_cpu_postpone(planner, pack_strip, weights, strips);
  }
  packed->words = (void *)memory;
  packed->scales = (float *)(memory + scales_at);
  packed->zeros = memory + zeros_at;
  packed->fractions = needs_fractions ? (float *)(memory + fractions_at) : NULL;
  return weights;
}

ing_cpu_step ing_cpu_plan_coded_product(ing_cpu_planner *planner, const ing_task *task) {
  if (task->kind != ING_TASK_MATMUL || task->weight_block == 0) {
    return (ing_cpu_step){0};
  }
  coded_plan *plan = ING_NEW(planner->arena, coded_plan, 1);
  *plan = (coded_plan){ing_cpu_plan_epilogue(planner, task, true), pack_weights(planner, task)};
  ing_cpu_use(planner, &task->operands.items[0]);
  return ing_cpu_make_step(
      planner, bind_coded, plan,
      ing_arena_format(planner->arena, "gemm_f32_%s%s", ing_dtype_suffix(task->operands.items[1].dtype),
                       plan->epilogue.is_usual ? "" : "_program"));
}
