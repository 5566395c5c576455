// Tiled convolutions, and the pools after them.
#include "cuda/plain/tiles.h"

enum { GATES_OFFERED = 2, MOST_WINDOW = 64 };

static ing_dim tiles_along(const ing_tiling *t, int axis) {
  return ing_blocks_of(t->conv->space.dims[1 + axis], t->tile[axis]);
}
static ing_dim tiles_per_image(const ing_tiling *t) { return ing_dim_mul(tiles_along(t, 0), tiles_along(t, 1)); }
ing_dim ing_parts_per_image(const ing_tiling *t) { return ing_blocks_of(tiles_per_image(t), t->tiles_per_part); }

bool ing_can_tile(const ing_offer *offer, const ing_task *task) {
  if (!task || task->kind != ING_TASK_CONV || task->window.rank != 2 ||
      !ing_can_pack(offer, &task->operands.items[1])) {
    return false;
  }
  const ing_access *w = &task->operands.items[1];
  const ing_dtype compute = ing_compute_type(task->operands.items[0].dtype);

  bool fits = (compute == ING_F32 || compute == ING_I32) && compute == ing_compute_type(w->dtype) &&
              ing_dim_is_const(task->space.dims[3]);
  for (int axis = 0; axis < 2; axis++) {
    const ing_window *window = &task->window;
    fits &= window->kernel[axis] <= MOST_WINDOW && window->strides[axis] <= MOST_WINDOW &&
            window->dilations[axis] <= MOST_WINDOW;
  }
  return fits;
}

static bool is_pooled(const ing_task *conv, const ing_task *next) {
  const ing_access *to = &conv->writes.items[0].to;
  ing_access source;
  return ing_is_pool(next, &source) && source.buffer == to->buffer && source.offset == to->offset &&
         ing_dtype_bits(to->dtype) >= 16 && ing_compute_type(conv->operands.items[0].dtype) == ING_F32 &&
         source.shape[0] == to->shape[0] && (ing_dim_is(to->shape[0], 1) || source.strides[0] == to->strides[0]) &&
         source.shape[1] == to->shape[3] && source.strides[1] == to->strides[3] &&
         source.shape[2] == ing_space_count(conv, 1, 3) && source.strides[2] == ing_access_merged_stride(to, 1, 3);
}

static void add_pooled(ing_offer *offer, ing_candidate candidate, size_t state_bytes, const ing_gate *gate,
                       double extra_us) {
  ing_tiling *tiling = ing_arena_copy(offer->arena, candidate.state, 1, state_bytes);
  tiling->pools = true;
  tiling->gate = gate;
  candidate.state = tiling;
  candidate.name = ing_arena_format(offer->arena, "%s+%s", candidate.name, gate ? gate->name : "pool");
  candidate.task_count += gate ? 3 : 1;
  candidate.estimate_us += 0.1 + extra_us;
  ing_add_candidate(offer, candidate);
}

void ing_offer_tiled(ing_offer *offer, ing_candidate candidate, size_t state_bytes) {
  const ing_tiling *tiling = candidate.state = ing_arena_copy(offer->arena, candidate.state, 1, state_bytes);
  const int distance = candidate.task_count = (int)(tiling->conv - offer->task) + 1;
  ing_add_candidate(offer, candidate);
  if (!is_pooled(tiling->conv, ing_later_task(offer, distance))) {
    return;
  }
  const int64_t parts = ing_dim_typical(ing_parts_per_image(tiling));
  const ing_gate_list gates = ing_plan_gates(offer, distance, parts, ING_F32);
  for (int i = 0; i < gates.count && i < GATES_OFFERED; i++) {
    add_pooled(offer, candidate, state_bytes, &gates.items[i], gates.items[i].estimate_us);
  }
  if (gates.count == 0 || ing_dim_typical(tiling->conv->space.dims[0]) >= 16) {
    add_pooled(offer, candidate, state_bytes, NULL, ing_streaming_us(offer, 0, 1) + 0.002 * (double)parts);
  }
}

// New scratch for the sums, as [images, channels, parts of an image].
static ing_access add_sums(ing_offer *offer, const ing_tiling *t) {
  const ing_dim images = t->conv->space.dims[0];
  const ing_dim channels = t->conv->space.dims[3];
  const ing_dim image_stride = ing_dim_mul(ing_parts_per_image(t), channels);
  const ing_access flat = ing_scratch_access(offer, ING_F32, ing_dim_mul(images, image_stride));
  return (ing_access){flat.buffer,
                      ING_F32,
                      3,
                      flat.offset,
                      {images, channels, ing_parts_per_image(t)},
                      {image_stride, flat.strides[0], channels}};
}

ing_launch *ing_begin_tiled(ing_offer *offer, const ing_tiling *t, const ing_access *x, int width,
                            ing_access *out_sums) {
  const ing_task *task = t->conv;
  const ing_window *window = &task->window;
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
               {"pad_top", window->pad_before[0]},
               {"pad_left", window->pad_before[1]},
               {"tiles_per_row", tiles_along(t, 1)},
               {"tiles_per_image", tiles_per_image(t)},
               {"parts_per_image", ing_parts_per_image(t)}};
  *out_sums = t->pools ? add_sums(offer, t) : (ing_access){0};
  ing_launch *launch = ing_add_launch(offer);
  ing_emit_epilogue(launch, task, "Out", width);
  for (int i = 0; i < ING_COUNT_OF(sizes); i++) {
    ing_emit_size(launch, sizes[i].name, sizes[i].dim);
  }
  ing_emit_block_index(launch, 1);
  ing_emit_divider(launch, "per_image", ing_parts_per_image(t));
  ing_emit_divider(launch, "per_tile_row", tiles_along(t, 1));
  for (int axis = 0; axis < 2; axis++) {
    const char name = "HW"[axis];
    ing_emit(launch, "constexpr int KERNEL_%c = %d, STRIDE_%c = %d, DILATION_%c = %d, TILE_%c = %d, WHOLE_%c = %d;\n",
             name, (int)window->kernel[axis], name, (int)window->strides[axis], name, (int)window->dilations[axis],
             name, t->tile[axis], name, ing_dim_divisor(task->space.dims[1 + axis]) % t->tile[axis] == 0);
  }
  ing_emit(launch, "ING_DEVICE auto input(const Params &p) { return %s; }\n", ing_emit_pointer(launch, x, false));
  ing_emit(launch, "ING_DEVICE float *sums(const Params &p) { return %s; }\nconstexpr int POOLS = %d, CHANNELS = %d;\n",
           t->pools ? ing_emit_pointer(launch, out_sums, true) : "nullptr", t->pools,
           (int)ing_dim_value(task->space.dims[3]));
  return launch;
}

void ing_end_tiled(ing_offer *offer, const ing_tiling *t, const ing_access *sums) {
  if (t->gate) {
    ing_emit_gate(offer, t->gate, sums);
  } else if (t->pools) {
    ing_emit_rows(offer, ing_pool_of(offer, t->conv + 1, sums));
  }
}
