// Writes the launch of a wgmma plan.
#include <inttypes.h>

#include "cuda/gemm/wgmma.h"

static void define(ing_launch *launch, const char *name, int64_t value) {
  ing_emit(launch, "#define %s %" PRId64 "\n", name, value);
}

// NAME_Y or NAME_X.
static const char *along(ing_launch *launch, const char *name, int axis) {
  return ing_arena_format(launch->offer->arena, "%s_%c", name, "YX"[axis]);
}

static void emit_tensor_map(ing_launch *launch, const ing_wgmma_plan *plan) {
  const ing_gemm *gemm = plan->gemm;
  const ing_window *window = &gemm->task->window;
  ing_tensor_map map = ing_describe_tensor(gemm->a, gemm->a->rank);
  map.box[0] = plan->packing.row_bytes / gemm->operand_bytes;
  map.box[1] = plan->tile_m;
  map.swizzle = plan->packing.row_bytes;
  map.round_to_tf32 = gemm->operand == ING_OPERAND_TF32 && !gemm->map;
  if (plan->loader == ING_LOADER_IM2COL) {
    map.im2col = true;
    for (int axis = 0; axis < 2; axis++) {
      map.element_strides[2 - axis] = (int)window->strides[axis];
      map.lower_corner[1 - axis] = ing_dim_muli(window->pad_before[axis], -1);
      map.upper_corner[1 - axis] = ing_im2col_upper_corner(gemm, axis);
    }
  } else if (plan->loader == ING_LOADER_HALO) {
    map.element_strides[1] = (int)window->strides[1];
    map.box[1] = plan->patch[1] * map.element_strides[1];
    map.box[2] = plan->patch[0];
  }
  ing_emit(launch, "#define MAP_A(p) (%s)\n", ing_emit_tensor_map(launch, &map, false));
}

static void emit_image(ing_launch *launch, const ing_wgmma_plan *plan) {
  const ing_task *task = plan->gemm->task;
  const bool patch = ing_loader_is_patch(plan->loader);
  ing_define_dim(launch, "IMAGES", task->space.dims[0]);
  for (int axis = 0; axis < 2; axis++) {
    define(launch, along(launch, "KERNEL", axis), task->window.kernel[axis]);
    define(launch, along(launch, "STRIDE", axis), task->window.strides[axis]);
    define(launch, along(launch, "DILATION", axis), task->window.dilations[axis]);
    ing_define_dim(launch, along(launch, "PAD", axis), task->window.pad_before[axis]);
    ing_define_dim(launch, along(launch, "IN", axis), plan->gemm->a->shape[1 + axis]);
    ing_define_dim(launch, along(launch, "OUT", axis), task->space.dims[1 + axis]);
    if (!patch) continue;
    define(launch, along(launch, "PATCH", axis), plan->patch[axis]);
    define(launch, along(launch, "TILE_STEP", axis), plan->tile_step[axis]);
    define(launch, along(launch, "TILE_SHIFT", axis), plan->tile_shift[axis]);
    ing_define_dim(launch, along(launch, "TILES", axis), plan->tiles_across[axis]);
  }
  if (patch) {
    define(launch, "BLOCKS_X", plan->blocks_x);
    define(launch, "PLANE_BYTES", plan->plane_bytes);
  } else {
    define(launch, "CHANNEL_BLOCKS",
           ing_dim_value(plan->packing.pitch) * plan->gemm->operand_bytes / plan->packing.row_bytes);
  }
}

static void emit_pool(ing_launch *launch, const ing_wgmma_plan *plan) {
  for (int axis = 0; axis < 2; axis++) {
    define(launch, along(launch, "POOL", axis), plan->pool->window.kernel[axis]);
    define(launch, along(launch, "POOL_STRIDE", axis), plan->pool->window.strides[axis]);
    define(launch, along(launch, "POOLED", axis), plan->pooled[axis]);
    ing_define_dim(launch, along(launch, "POOL_OUT", axis), plan->pool->space.dims[1 + axis]);
  }
  ing_emit_epilogue(launch, plan->pool, "PoolEpilogue", 8);
}

static void emit_map(ing_launch *launch, const ing_gemm *gemm) {
  ing_emit(launch, "#define PROLOGUE_MAP\n");
  ing_define_dim(launch, "CHANNELS", gemm->channels);
  ing_emit_epilogue(launch, gemm->map, "Map", 16 / gemm->operand_bytes);
}

static void emit_norm(ing_offer *offer, ing_launch *launch, const ing_gemm *gemm) {
  static const char *const moments[] = {"sum", "spread"};
  const ing_row_norm *norm = gemm->norm;
  const ing_leaves leaves = {.results = moments + 2 - norm->task->reductions.count, .fast = true};
  ing_emit(launch, "#define PROLOGUE_NORM\n#define WRITES_NORM %d\n#define COLUMN_TERMS(p) (%s)\n", norm->is_written,
           ing_emit_weights(launch, ing_norm_terms(offer, gemm)));
  ing_define_dim(launch, "CHANNELS", gemm->channels);
  for (int scale = 0; scale < 2; scale++) {
    const char *name = NULL;
    ing_emit(
        launch, "ING_DEVICE float %s {\n",
        scale ? "find_scale(const Params &p, float sum, float spread)" : "find_centre(const Params &p, float sum)");
    ing_emit_values(launch, norm->task, &leaves, 1, scale ? &norm->scale : &norm->centre, &name);
    ing_emit(launch, "    return %s;\n}\n", name);
  }
  if (!norm->is_written) return;
  const ing_lanes *lanes = ing_begin_lanes(launch, norm->task, "Norm", 8);
  ing_emit(launch, "  static ING_DEVICE void write(" ING_LANE_PARAMETERS ", float sum, float spread) {\n");
  ing_emit_lane_writes(lanes, leaves.results);
  ing_emit(launch, "  }\n};\n");
}

void ing_wgmma_emit(ing_offer *offer, const void *state) {
  static const char *const loaders[] = {"MATRIX", "IM2COL", "HALO", "CELLS"};
  const ing_wgmma_plan *plan = state;
  ing_launch *launch = ing_gemm_begin(offer, plan->gemm, &plan->packing);
  const struct {
    const char *name;
    int value;
  } constants[] = {
      {"TILE_M", plan->tile_m},
      {"TILE_N", plan->tile_n},
      {"TEAMS", plan->teams},
      {"TEAM_GROUPS", plan->team_groups},
      {"THREADS", plan->threads},
      {"BLOCKS_PER_SM", plan->blocks_per_sm},
      {"CONSUMER_REGISTERS", plan->consumer_registers},
      {"READ_BUDGET", plan->read_budget},
      {"SPLIT", plan->split},
      {"PAIR", plan->pair},
      {"LEAVES_MOMENTS", plan->gemm->leaves_moments},
      {"ABREAST", plan->abreast},
      {"RESIDENT_B", plan->resident_b},
      {"STAGES", plan->stages},
      {"STEP_SLABS", plan->step_slabs},
      {"CARRY_STEPS", plan->carry_steps},
      {"A_STAGE_BYTES", plan->a_stage_bytes},
      {"B_OFFSET", plan->b_offset},
      {"STAGING_OFFSET", plan->staging_offset},
      {"BARRIER_OFFSET", plan->barrier_offset},
  };
  for (int i = 0; i < ING_COUNT_OF(constants); i++) define(launch, constants[i].name, constants[i].value);
  ing_emit(launch, "#define LOADER_%s\n", loaders[plan->loader]);
  ing_emit(launch, "#define BACKWARDS(p) %s\n", ing_emit_backwards(launch));
  ing_define_dim(launch, "STEPS", plan->steps);
  ing_define_dim(launch, "TILES_M", plan->tiles_m);
  if (plan->loader != ING_LOADER_MATRIX) emit_image(launch, plan);
  if (plan->loader == ING_LOADER_CELLS) {
    ing_emit_load_pixel(launch, plan->gemm);
  } else {
    emit_tensor_map(launch, plan);
  }
  if (plan->gemm->heads) ing_emit_heads(launch, plan->gemm->heads);
  if (plan->pool) emit_pool(launch, plan);
  if (plan->rows) {
    define(launch, "WRITES_RESULT", !ing_is_passed_on(offer, offer->task));
    ing_emit_normalisation(launch, plan->rows);
  }
  if (plan->moments) {
    ing_emit(launch, "#define MOMENTS(p) (%s)\n", ing_emit_pointer(launch, plan->moments, plan->gemm->leaves_moments));
    define(launch, "MOMENT_PARTS", plan->moment_parts);
  }
  if (plan->gemm->map) emit_map(launch, plan->gemm);
  if (plan->gemm->norm) emit_norm(offer, launch, plan->gemm);
  ing_emit_wgmma(launch, plan->gemm->operand, plan->tile_n, ING_WGMMA_FIRST);
  ing_emit_wgmma(launch, plan->gemm->operand, plan->tile_n, ING_WGMMA_SHARED);
  ing_emit(launch, "#include \"gemm_wgmma.cuh\"\n");
  launch->threads = plan->threads;
  launch->shared_bytes = plan->shared_bytes;
  launch->cluster[0] = plan->split * plan->pair * plan->abreast;
  launch->grid[0] = ing_wgmma_grid(offer->gpu, plan);
}
