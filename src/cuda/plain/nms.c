// Suppression of overlapping boxes. Testing all pairs at once (kernels/nms_pairs.cuh) is quickest while they are few
// enough; otherwise each box is tested against only those that are marked (kernels/nms.cuh).
#include "cuda/plain/plain.h"

enum { MOST_BOXES = 1 << 14, MOST_PAIRS = MOST_BOXES * MOST_BOXES };

static void emit_scalar(ing_launch *launch, const char *name, const ing_access *access) {
  ing_emit(launch, "ING_DEVICE auto %s(const Params &p) { return ing_load_%s(*%s); }\n", name,
           ing_dtype_suffix(access->dtype), ing_emit_pointer(launch, access, false));
}

static ing_launch *begin_launch(ing_offer *offer, const ing_access *scratch, ing_dim blocks, int threads) {
  const ing_task *task = offer->task;
  const ing_access *operands = task->operands.items;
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
           "ING_DEVICE float *scratch(const Params &p) { return %s; }\n",
           ing_emit_pointer(launch, scratch, true));
  launch->grid[0] = blocks;
  launch->threads = threads;
  return launch;
}

// 1 or 0.
static ing_dim has_few_pairs(const ing_task *task) {
  ing_graph *graph = ing_dim_graph(task->space.dims[0]);
  const ing_dim boxes = ing_dim_min(task->space.dims[1], ing_dim_const(graph, MOST_BOXES + 1));
  return ing_dim_less(ing_dim_mul(task->space.dims[0], ing_dim_mul(boxes, boxes)),
                      ing_dim_const(graph, MOST_PAIRS + 1));
}

// `state` is a dimension: 1 for the sizes at which all pairs are tested.
static void emit_nms(ing_offer *offer, const void *state) {
  const ing_dim by_pairs = state;
  const ing_dim groups = offer->task->space.dims[0];
  const ing_dim boxes = offer->task->space.dims[1];
  const ing_dim paired = ing_dim_mul(groups, by_pairs);
  const ing_dim words = ing_dim_mul(paired, ing_blocks_of(boxes, 32));
  const ing_access scratch =
      ing_scratch_access(offer, ING_F32, ing_dim_mul(boxes, ing_dim_max(words, ing_dim_muli(groups, 4))));
  for (int finds = 1; finds >= 0 && !ing_dim_is(by_pairs, 0); finds--) {
    ing_launch *launch = begin_launch(offer, &scratch, finds ? ing_dim_mul(words, ing_blocks_of(boxes, 128)) : paired,
                                      finds ? 128 : 1024);
    ing_emit(launch, "constexpr int FINDS_PAIRS = %d, MOST_BOXES = %d;\n#include \"nms_pairs.cuh\"\n", finds,
             MOST_BOXES);
  }
  if (!ing_dim_is(by_pairs, 1)) {
    ing_emit(begin_launch(offer, &scratch, ing_dim_sub(groups, paired), 1024), "#include \"nms.cuh\"\n");
  }
}

// The time depends on the boxes, so stand-in data would mislead the tuner: there is one candidate, unless the pairs
// would need more than the workspace limit.
void ing_offer_nms(ing_offer *offer) {
  const ing_task *task = offer->task;
  if (task->kind == ING_TASK_NMS) {
    const size_t limit = offer->options->workspace_limit;
    const ing_dim by_pairs =
        limit && limit < MOST_PAIRS / 4 ? ing_dim_const(offer->schedule->graph, 0) : has_few_pairs(task);
    const double estimate = ing_task_us(offer, task) + 0.01 * (double)ing_dim_typical(task->space.dims[1]);
    ing_add_candidate(
        offer, (ing_candidate){ing_dim_is(by_pairs, 0) ? "nms_greedy" : "nms_pairs", 1, estimate, emit_nms, by_pairs});
  }
}
