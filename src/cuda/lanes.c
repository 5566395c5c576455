// A task's reads, expressions and writes, for several neighbours along its last axis at a time.
#include "cuda/lanes.h"

#include "cuda/values.h"
#include "ir/range.h"

enum { VECTOR_BYTES = 16 };

typedef enum read_place { READ_UNUSED, READ_IN_COLUMNS, READ_IN_READS } read_place;

struct ing_lanes {
  ing_launch *launch;
  const ing_task *task;
  int width, last;
  read_place *places;  // by slot
  uint32_t index_axes;
  const ing_expr **written;  // the values of the writes
  const char *valid;         // how many lanes exist, from `column` on
  uint64_t rounded;          // the writes that the store rounds to bytes; `written` has what is to be rounded
  bool fast, quantises, has_watch;
};

static const ing_buffer *buffer_of(const ing_offer *offer, const ing_access *access) {
  return &offer->schedule->buffers.items[access->buffer];
}

// The largest power of two that divides both.
static int common_power_of_two(int limit, ing_dim dim) {
  const uint64_t bits = (uint64_t)limit | (uint64_t)ing_dim_divisor(dim);
  return (int)(bits & (0 - bits));
}

int ing_vector_length(const ing_offer *offer, const ing_access *access, int width, bool written) {
  const int last = access->rank - 1;
  if (!ing_dim_is(access->strides[last], 1)) {
    return 1;
  }
  int length = common_power_of_two(width | VECTOR_BYTES / (int)ing_dtype_size(access->dtype), access->offset);
  for (int k = 0; k < last; k++) {
    if (!ing_dim_is(access->shape[k], 1)) {
      length = common_power_of_two(length, access->strides[k]);
    }
  }
  // A load takes whole vectors, and only Ingot's own memory is known to go on past the last element.
  const ing_buffer_kind kind = buffer_of(offer, access)->kind;
  if (!written && (kind == ING_BUFFER_INPUT || kind == ING_BUFFER_OUTPUT)) {
    length = common_power_of_two(length, access->shape[last]);
  }
  return length;
}

static const char *lanes_of(ing_launch *launch, const char *type, const ing_access *access, int width, bool written) {
  return ing_format(launch, "Lanes<%s, %d, %d, %d>", type, width,
                    ing_vector_length(launch->offer, access, width, written),
                    common_power_of_two(width, access->shape[access->rank - 1]));
}

const char *ing_lanes_type(ing_launch *launch, const ing_access *access, int width, bool written) {
  return lanes_of(launch, ing_format(launch, "Type_%s", ing_dtype_suffix(access->dtype)), access, width, written);
}

// The part of `row` that counts through axes first..end-1.
static const char *digits(ing_launch *launch, const char *row, int rank, const ing_dim *shape, int first, int end) {
  ing_graph *graph = launch->offer->schedule->graph;
  const char *low = ing_emit_quotient(launch, row, ing_dim_product(graph, rank - end, shape + end));
  if (ing_dim_is(ing_dim_product(graph, first, shape), 1)) {
    return low;
  }
  const ing_dim extent = ing_dim_product(graph, end - first, shape + first);
  const char *high = ing_emit_quotient(launch, low, extent);
  return ing_format(launch, "(%s - %s * %s)", low, high, ing_emit_dim(launch, extent));
}

const char *ing_emit_coordinate(ing_launch *launch, const char *row, int rank, const ing_dim *shape, int axis) {
  return ing_dim_is(shape[axis], 1) ? "0" : digits(launch, row, rank, shape, axis, axis + 1);
}

const char *ing_emit_offset(ing_launch *launch, const char *row, int rank, const ing_dim *shape,
                            const ing_dim *strides) {
  const char *sum = NULL;
  for (int end = rank; end > 0;) {
    int first = end - 1;
    const ing_dim stride = strides[first];
    if (!ing_dim_is(stride, 0) && !ing_dim_is(shape[first], 1)) {
      ing_dim span = ing_dim_mul(stride, shape[first]);
      while (first > 0 && (strides[first - 1] == span || ing_dim_is(shape[first - 1], 1))) {
        span = ing_dim_mul(span, shape[--first]);
      }
      const char *count = digits(launch, row, rank, shape, first, end);
      sum = ing_format(launch, "%s * %s%s%s", count, ing_emit_dim(launch, stride), sum ? " + " : "", sum ? sum : "");
    }
    end = first;
  }
  return sum ? ing_format(launch, "(%s)", sum) : "0";
}

static bool is_broadcast(const ing_access *access) { return ing_dim_is(access->strides[access->rank - 1], 0); }

static read_place place_of(const ing_offer *offer, const ing_access *access) {
  for (int k = 0; k < access->rank - 1; k++) {
    if (!ing_dim_is(access->strides[k], 0) && !ing_dim_is(access->shape[k], 1)) {
      return READ_IN_READS;
    }
  }
  return buffer_of(offer, access)->kind == ING_BUFFER_CONSTANT ? READ_IN_COLUMNS : READ_IN_READS;
}

static bool turns_nan_after_fault(const ing_lanes *lanes, const ing_write *write) {
  const ing_offer *offer = lanes->launch->offer;
  return offer->schedule->graph->faults.count > 0 && ing_dtype_is_float(write->to.dtype) &&
         buffer_of(offer, &write->to)->kind == ING_BUFFER_OUTPUT;
}

// Whether its results depend on the order of a sum, so that no last bit is the same on every device anyway.
static bool has_rounded_sums(const ing_task *task) {
  bool has = task->kind == ING_TASK_ATTENTION;
  for (int i = 0; i < task->reductions.count; i++) {
    const ing_reduction *reduction = &task->reductions.items[i];
    has |= reduction->reducer == ING_REDUCE_SUM && reduction->value->dtype == ING_F32;
  }
  return has;
}

static void survey(ing_lanes *lanes) {
  const ing_task *task = lanes->task;
  const ing_offer *offer = lanes->launch->offer;
  const int count = task->writes.count + task->reductions.count;
  lanes->written = ING_NEW(offer->arena, const ing_expr *, count);
  lanes->places = ING_NEW(offer->arena, read_place, task->reads.count);
  lanes->quantises = task->kind == ING_TASK_MATMUL || task->kind == ING_TASK_CONV;
  lanes->fast = task->writes.count > 0;
  for (int i = 0; i < task->writes.count; i++) {
    const ing_write *write = &task->writes.items[i];
    // The store saturates and rounds to float8 in one instruction.
    const ing_expr *unrounded = write->to.dtype == ING_F8E4M3 ? ing_x_saturated(write->value) : NULL;
    lanes->written[i] = unrounded ? unrounded : write->value;
    ing_quantisation q;
    if (i < 64 && ing_is_quantisation(write->value, &q) && q.shift == 0 && write->value->target == write->to.dtype) {
      lanes->written[i] = q.value;
      lanes->rounded |= UINT64_C(1) << i;
    }
    lanes->fast &= (ing_dtype_is_float(write->to.dtype) && ing_dtype_bits(write->to.dtype) == 16) ||
                   (lanes->written[i] != write->value && has_rounded_sums(task));
    // Where the model itself returns a map's result in 16 bits, the caller sees every digit of it.
    lanes->fast &= task->kind != ING_TASK_MAP || buffer_of(offer, &write->to)->kind != ING_BUFFER_OUTPUT;
    lanes->quantises &= write->to.dtype == ING_I8 || write->to.dtype == ING_U8 || unrounded;
  }
  for (int i = 0; i < task->reductions.count; i++) {
    lanes->written[task->writes.count + i] = task->reductions.items[i].value;
  }
  const ing_expr_list all = ing_x_flatten(offer->arena, count, lanes->written);
  for (int i = 0; i < all.count; i++) {
    const ing_expr *x = all.items[i];
    if (x->op == ING_X_ARG) {
      lanes->places[x->slot] = place_of(offer, &task->reads.items[x->slot]);
    } else if (x->op == ING_X_INDEX) {
      lanes->index_axes |= 1U << x->slot;
    }
  }
}

static void emit_row(const ing_lanes *lanes) {
  ing_launch *launch = lanes->launch;
  const ing_task *task = lanes->task;
  const ing_dim *shape = task->space.dims;
  ing_text values = {.arena = launch->offer->arena};
  ing_emit(launch, "  struct Row {");
  for (int slot = 0; slot < task->reads.count; slot++) {
    if (lanes->places[slot] == READ_IN_READS) {
      ing_emit(launch, " index_t read%d;", slot);
      const ing_dim *strides = task->reads.items[slot].strides;
      ing_text_add(&values, "%s, ", ing_emit_offset(launch, "row", lanes->last, shape, strides));
    }
  }
  for (int i = 0; i < task->writes.count; i++) {
    ing_emit(launch, " index_t write%d;", i);
    ing_text_add(&values, "%s, ", ing_emit_offset(launch, "row", lanes->last, shape, task->writes.items[i].to.strides));
  }
  for (int axis = 0; axis < lanes->last; axis++) {
    if (lanes->index_axes >> axis & 1) {
      ing_emit(launch, " index_t index%d;", axis);
      ing_text_add(&values, "%s, ", ing_emit_coordinate(launch, "row", lanes->last, shape, axis));
    }
  }
  ing_emit(launch, " };\n  static ING_DEVICE Row row(const Params &p, index_t row) { return {%s}; }\n",
           ing_text_string(&values));
}

// Emits the members of Columns or Reads, and returns the statements that fill them.
static const char *emit_read_members(const ing_lanes *lanes, read_place place) {
  ing_launch *launch = lanes->launch;
  ing_text loads = {.arena = launch->offer->arena};
  for (int slot = 0; slot < lanes->task->reads.count; slot++) {
    if (lanes->places[slot] != place) {
      continue;
    }
    const ing_access *access = &lanes->task->reads.items[slot];
    const char *stride = ing_emit_dim(launch, access->strides[lanes->last]);
    const bool early = place == READ_IN_COLUMNS;
    ing_emit(launch, " %s read%d;", ing_lanes_type(launch, access, is_broadcast(access) ? 1 : lanes->width, false),
             slot);
    ing_text_add(&loads, "    to.read%d.load<%s>(%s + (%s + column * %s), %s, %s);\n", slot, early ? "EARLY" : "false",
                 ing_emit_pointer(launch, access, false), early ? "0" : ing_format(launch, "row.read%d", slot), stride,
                 stride, lanes->valid);
  }
  return ing_text_string(&loads);
}

static void emit_reads(const ing_lanes *lanes) {
  ing_launch *launch = lanes->launch;
  ing_emit(launch, "  struct Columns {");
  const char *loads = emit_read_members(lanes, READ_IN_COLUMNS);
  ing_emit(launch,
           " };\n  template <bool EARLY = true>\n"
           "  static ING_DEVICE Columns columns(const Params &p, index_t column) {\n"
           "    Columns to;\n%s    return to;\n  }\n  struct Reads {",
           loads);
  loads = emit_read_members(lanes, READ_IN_READS);
  for (int i = 0; i < lanes->task->writes.count; i++) {
    if (turns_nan_after_fault(lanes, &lanes->task->writes.items[i])) {
      ing_emit(launch, " bool faulted;");
      loads = ing_format(launch, "%s    to.faulted = %s;\n", loads, ing_emit_has_faulted(launch));
      break;
    }
  }
  ing_emit(launch,
           " };\n  static ING_DEVICE Reads reads(const Params &p, const Row &row, index_t column) {\n"
           "    Reads to;\n%s    return to;\n  }\n",
           loads);
}

ing_lanes *ing_begin_lanes(ing_launch *launch, const ing_task *task, const char *name, int width) {
  ing_lanes *lanes = ING_NEW(launch->offer->arena, ing_lanes, 1);
  *lanes = (ing_lanes){.launch = launch, .task = task, .width = width, .last = task->space.rank - 1};
  lanes->valid = ing_format(launch, "(%s - column)", ing_emit_dim(launch, task->space.dims[lanes->last]));
  survey(lanes);
  ing_emit(launch, "struct %s {\n  static constexpr int WIDTH = %d;\n", name, width);
  emit_row(lanes);
  emit_reads(lanes);
  return lanes;
}

static ing_leaves leaves_of_lane(const ing_lanes *lanes, const char *const *results, const char *lane) {
  ing_launch *launch = lanes->launch;
  const char **args = ING_NEW(launch->offer->arena, const char *, lanes->task->reads.count);
  const char **indices = ING_NEW(launch->offer->arena, const char *, lanes->last + 1);
  for (int slot = 0; slot < lanes->task->reads.count; slot++) {
    if (lanes->places[slot] != READ_UNUSED) {
      args[slot] = ing_format(launch, "%s.read%d[%s]", lanes->places[slot] == READ_IN_COLUMNS ? "columns" : "reads",
                              slot, is_broadcast(&lanes->task->reads.items[slot]) ? "0" : lane);
    }
  }
  for (int axis = 0; axis < lanes->last; axis++) {
    indices[axis] = ing_format(launch, "row.index%d", axis);
  }
  indices[lanes->last] = ing_format(launch, "column + %s", lane);
  return (ing_leaves){.args = args,
                      .results = results,
                      .indices = indices,
                      .fast_activations = lanes->quantises,
                      .whole_numbers = lanes->quantises && lanes->task->writes.count > 0 &&
                                       !ing_dtype_is_float(lanes->task->writes.items[0].to.dtype),
                      .fast = lanes->fast,
                      .exists = ing_format(launch, "%s < %s", lane, lanes->valid)};
}

static bool is_lane_index(const ing_lanes *lanes, const ing_expr *x) {
  return x->op == ING_X_INDEX && x->slot == lanes->last;
}

// A load whose lanes are neighbours in memory (a row of an embedding, a pixel of a resize) takes whole vectors.
// Returns the axis of its access that the lanes run along, or -1.
static int lane_axis(const ing_lanes *lanes, const ing_expr *x, const ing_expr_list *order, const bool *varies) {
  int axis = -1;
  for (int k = 0; x->op == ING_X_LOAD && k < x->arg_count; k++) {
    if (varies[ing_x_position(order, x->args[k])]) {
      if (axis >= 0 || !is_lane_index(lanes, x->args[k]) ||
          lanes->task->reads.items[x->slot].shape[k] != lanes->task->space.dims[lanes->last]) {
        return -1;
      }
      axis = k;
    }
  }
  return axis;
}

static const char *emit_vector_load(const ing_lanes *lanes, const ing_value_options *options, const ing_expr *x,
                                    int axis) {
  ing_launch *launch = lanes->launch;
  const ing_access *source = &lanes->task->reads.items[x->slot];
  ing_access access = *source;
  const int last = access.rank - 1;
  const ing_expr *others[ING_MAX_RANK];
  for (int k = 0; k <= last; k++) {
    const int from = k == last ? axis : k + (k >= axis);
    others[k] = x->args[from];
    access.shape[k] = source->shape[from];
    access.strides[k] = source->strides[from];
  }
  const char *indices[ING_MAX_RANK];
  const ing_leaves leaves = leaves_of_lane(lanes, NULL, "0");
  ing_emit_values_with(launch, lanes->task, &leaves, options, last, others, indices);
  const ing_lookup lookup = ing_emit_lookup(launch, &access, last, indices);
  const char *name = ing_fresh_name(launch);
  const char *stride = ing_emit_dim(launch, access.strides[last]);
  ing_emit(launch, "    %s %s;\n    %s.load(%s + (%s + column * %s), %s, %s ? %s : 0);\n",
           ing_lanes_type(launch, &access, lanes->width, false), name, name, ing_emit_pointer(launch, &access, false),
           lookup.offset, stride, stride, lookup.inside, lanes->valid);
  return ing_format(launch, "(ing_%s)%s[i]", ing_dtype_suffix(x->dtype), name);
}

// Opens a loop over the lanes, in which the roots get names.
static void open_lane_loop(const ing_lanes *lanes, const char *const *results, int root_count,
                           const ing_expr *const *roots, const char **out_names) {
  ing_arena *arena = lanes->launch->offer->arena;
  ing_value_options options = {.space = &lanes->task->space,
                               .rounded_roots = roots == lanes->written && !lanes->fast ? lanes->rounded : 0};
  const ing_expr_list order = ing_x_flatten(arena, root_count, roots);
  bool *varies = ING_NEW(arena, bool, order.count);
  for (int i = 0; i < order.count; i++) {
    const ing_expr *x = order.items[i];
    varies[i] = is_lane_index(lanes, x) || x->op == ING_X_RESULT ||
                (x->op == ING_X_ARG && !is_broadcast(&lanes->task->reads.items[x->slot]));
    for (int a = 0; a < x->arg_count; a++) {
      varies[i] |= varies[ing_x_position(&order, x->args[a])];
    }
    const int axis = lane_axis(lanes, x, &order, varies);
    if (axis >= 0) {
      const char *name = emit_vector_load(lanes, &options, x, axis);
      ING_PUSH(arena, options.known, (ing_known_value){x, name});
    }
  }
  ing_emit(lanes->launch, "#pragma unroll\n    for (int i = 0; i < WIDTH; i++) {\n");
  const ing_leaves leaves = leaves_of_lane(lanes, results, "i");
  ing_emit_values_with(lanes->launch, lanes->task, &leaves, &options, root_count, roots, out_names);
}

void ing_emit_lane_values(const ing_lanes *lanes, const char *const *results, const ing_expr *x, const char *array) {
  const char *name = NULL;
  open_lane_loop(lanes, results, 1, &x, &name);
  ing_emit(lanes->launch, "    %s[i] = %s;\n    }\n", array, name);
}

static bool is_rounded(const ing_lanes *lanes, int k) { return k < 64 && lanes->rounded >> k & 1; }

// The type that stores the array `outk`.
static const char *store_type(const ing_lanes *lanes, int k) {
  const char *suffix = ing_dtype_suffix(lanes->task->writes.items[k].to.dtype);
  return ing_format(lanes->launch, is_rounded(lanes, k) ? "Rounding<Type_%s>" : "Type_%s", suffix);
}

// Applies those of a quantisation's bounds that are tighter than its type's.
static const char *bounded(ing_launch *launch, const ing_write *write, const char *value) {
  const int least = write->to.dtype == ING_I8 ? INT8_MIN : 0;
  ing_quantisation q = {0};
  ing_is_quantisation(write->value, &q);
  if (q.low > least) value = ing_format(launch, "fmaxf(%s, %d)", value, q.low);
  return q.high < least + UINT8_MAX ? ing_format(launch, "fminf(%s, %d)", value, q.high) : value;
}

// Leaves the value of write k, in the compute type of its tensor, in the array `outk`.
static void emit_written_values(const ing_lanes *lanes, const char *const *results) {
  ing_launch *launch = lanes->launch;
  const ing_task *task = lanes->task;
  for (int k = 0; k < task->writes.count; k++) {
    ing_emit(launch, "    %s::Value out%d[WIDTH];\n", store_type(lanes, k), k);
  }
  const char **names = ING_NEW(launch->offer->arena, const char *, task->writes.count);
  open_lane_loop(lanes, results, task->writes.count, lanes->written, names);
  for (int k = 0; k < task->writes.count; k++) {
    const ing_write *write = &task->writes.items[k];
    const char *value = names[k];
    if (is_rounded(lanes, k)) {
      value = bounded(launch, write, value);
    } else if (write->value->dtype != ing_compute_type(write->to.dtype)) {
      value = ing_format(launch, "ing_cast_%s_%s(%s)", ing_dtype_suffix(write->to.dtype),
                         ing_dtype_suffix(write->value->dtype), value);
    }
    ing_emit(launch, "    out%d[i] = %s%s;\n", k,
             turns_nan_after_fault(lanes, write) ? "reads.faulted ? ing_f32_from_bits(ING_F32_NAN_BITS) : " : "",
             value);
  }
  ing_emit(launch, "    }\n");
}

static bool is_watched(const ing_lanes *lanes, int k) {
  const ing_write *write = &lanes->task->writes.items[k];
  return lanes->has_watch && k == 0 && write->overflow_fault >= 0 && write->to.dtype == ING_F16;
}

static void emit_overflow_check(const ing_lanes *lanes, int k) {
  const ing_write *write = &lanes->task->writes.items[k];
  if (is_watched(lanes, k)) {
    const bool whole = ing_dim_divisor(lanes->task->space.dims[lanes->last]) % lanes->width == 0;
    ing_emit(lanes->launch, "    if (watch) watch->see(out0, %s, live); else\n", whole ? "WIDTH" : lanes->valid);
  }
  if (write->overflow_fault >= 0 && ing_compute_type(write->to.dtype) == ING_F32) {
    ing_emit(lanes->launch, "    if (ing_overflows<Type_%s>(out%d, %s)) %s;\n", ing_dtype_suffix(write->to.dtype), k,
             lanes->valid, ing_emit_fault(lanes->launch, write->overflow_fault));
  }
}

void ing_emit_lane_writes(const ing_lanes *lanes, const char *const *results) {
  ing_launch *launch = lanes->launch;
  emit_written_values(lanes, results);
  for (int k = 0; k < lanes->task->writes.count; k++) {
    const ing_access *to = &lanes->task->writes.items[k].to;
    const char *stride = ing_emit_dim(launch, to->strides[lanes->last]);
    ing_emit(launch, "    %s::store(%s + (row.write%d + column * %s), %s, %s, out%d);\n",
             lanes_of(launch, store_type(lanes, k), to, lanes->width, true), ing_emit_pointer(launch, to, true), k,
             stride, stride, lanes->valid, k);
    emit_overflow_check(lanes, k);
  }
}

const char *const *ing_epilogue_results(ing_launch *launch, const ing_task *task) {
  const int count = task->reductions.count;
  const char **names = ING_NEW(launch->offer->arena, const char *, count + 1);
  for (int i = 0; i < count; i++) names[i] = ing_format(launch, "totals[%d]", i);
  names[count] = "result[i]";
  return names;
}

void ing_emit_epilogue(ing_launch *launch, const ing_task *task, const char *name, int width) {
  const char *const *results = ing_epilogue_results(launch, task);
  static const char *const parameters = ING_LANE_PARAMETERS
      ", Result (&result)[WIDTH], OverflowWatch *watch = nullptr, bool live = true, "
      "const float *totals = nullptr";
  ing_lanes *lanes = ing_begin_lanes(launch, task, name, width);
  const char *keep_first =
      ing_format(launch, "#pragma unroll\n    for (int i = 0; i < WIDTH; i++) result[i] = (Result)%s(out0[i]);\n  }\n",
                 is_rounded(lanes, 0) ? ing_format(launch, "%s::store", store_type(lanes, 0)) : "");
  lanes->has_watch = true;
  lanes->valid = ing_format(launch, "(live ? %s : 0)", lanes->valid);
  ing_emit(launch, "  template <class Result>\n  static ING_DEVICE void write(%s) {\n", parameters);
  ing_emit_lane_writes(lanes, results);
  ing_emit(launch, "%s", keep_first);
  ing_emit(launch, "  template <class Result>\n  static ING_DEVICE void compute(%s) {\n", parameters);
  emit_written_values(lanes, results);
  emit_overflow_check(lanes, 0);
  ing_emit(launch, "%s  static ING_DEVICE void report(const Params &p, const OverflowWatch &watch) {", keep_first);
  if (is_watched(lanes, 0)) {
    ing_emit(launch, " if (watch.overflowed()) %s;", ing_emit_fault(launch, task->writes.items[0].overflow_fault));
  }
  ing_emit(launch, " }\n};\n");
}
