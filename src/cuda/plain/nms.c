// Suppression of overlapping boxes. kernels/nms.cuh has the method.
#include "cuda/plain/plain.h"

static void emit_scalar(ing_launch *launch, const char *name, const ing_access *access) {
  ing_emit(launch, "ING_DEVICE auto %s(const Params &p) { return ing_load_%s(*%s); }\n", name,
           ing_dtype_suffix(access->dtype), ing_emit_pointer(launch, access, false));
}

static void emit_nms(ing_offer *offer, const void *state) {
  const ing_task *task = state;
  const ing_access *operands = task->operands.items;
  const ing_access spilled = ing_scratch_access(offer, ING_F32, ing_dim_muli(ing_space_count(task, 0, 2), 4));
  ing_launch *launch = ing_add_launch(offer);
  ing_emit(launch, "#include \"reducers.cuh\"\n");
  ing_emit_epilogue(launch, task, "Out", 1);
  ing_emit_size(launch, "length", task->space.dims[1]);
  ing_emit_element(launch, "box_element", &operands[0]);
  ing_emit_element(launch, "is_eligible", &operands[1]);
  emit_scalar(launch, "overlap", &operands[2]);
  emit_scalar(launch, "limit", &operands[3]);
  ing_emit(launch,
           "ING_DEVICE float coordinate(const Params &p, index_t group, index_t i, int k) {\n"
           "  return box_element(p, group * length(p) + i, k);\n}\n"
           "ING_DEVICE float *spilled(const Params &p) { return %s; }\n#include \"nms.cuh\"\n",
           ing_emit_pointer(launch, &spilled, true));
  launch->grid[0] = task->space.dims[0];
  launch->threads = 1024;
}

void ing_offer_nms(ing_offer *offer) {
  if (offer->task->kind == ING_TASK_NMS) {
    const double estimate =
        ing_task_us(offer, offer->task) + 0.03 * (double)ing_dim_typical(offer->task->space.dims[1]);
    ing_add_candidate(offer, (ing_candidate){"nms_greedy", 1, estimate, emit_nms, offer->task});
  }
}
