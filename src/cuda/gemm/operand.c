// The operand types of the tensor-core kernels, and the source that those kernels share.
#include "cuda/gemm/operand.h"

#include "schedule/access.h"

static const struct {
  const char *name, *macro;
  ing_dtype storage;
  const char *wgmma_types, *wgmma_flags;
} operands[] = {
    [ING_OPERAND_F16] = {"f16", "OPERAND_F16", ING_F16, "k16.f32.f16.f16", ", 1, 1, 0, 0"},
    [ING_OPERAND_BF16] = {"bf16", "OPERAND_BF16", ING_BF16, "k16.f32.bf16.bf16", ", 1, 1, 0, 0"},
    [ING_OPERAND_TF32] = {"tf32", "OPERAND_TF32", ING_F32, "k8.f32.tf32.tf32", ", 1, 1"},
    [ING_OPERAND_F32] = {"f32", "OPERAND_F32", ING_F32},
    [ING_OPERAND_I8] = {"i8", "OPERAND_I8", ING_I8, "k32.s32.s8.s8", ""},
    [ING_OPERAND_U8] = {"u8", "OPERAND_U8", ING_U8, "k32.s32.u8.s8", ""},
    [ING_OPERAND_E4M3] = {"e4m3", "OPERAND_E4M3", ING_F8E4M3, "k32.f32.e4m3.e4m3", ", 1, 1"},
};

ing_operand ing_choose_operand(const ing_offer *offer, const ing_task *task) {
  const bool ampere = offer->gpu->sm >= 80;
  const ing_access *a = &task->operands.items[0];
  if (a->dtype == ING_I8 || a->dtype == ING_U8) {
    // A first layer has too few channels to copy. Float16 holds its bytes exactly, and float32 any sum of 512 products.
    const ing_operand bytes = a->dtype == ING_I8 ? ING_OPERAND_I8 : ING_OPERAND_U8;
    const ing_access *w = &task->operands.items[1];
    const bool is_short = task->kind == ING_TASK_CONV &&
                          ing_dim_upper(ing_dim_product(offer->schedule->graph, w->rank - 1, w->shape + 1)) <= 512;
    return is_short && !ing_is_chunked(a, bytes) ? ING_OPERAND_F16 : bytes;
  }
  if (task->multiply_type == ING_F8E4M3) {
    const bool is_native = offer->gpu->sm >= 89 && task->operands.items[1].dtype == ING_F8E4M3;
    return is_native && ing_is_chunked(a, ING_OPERAND_E4M3) ? ING_OPERAND_E4M3 : ING_OPERAND_F16;  // which is exact
  }
  if (task->multiply_type == ING_F16) return ING_OPERAND_F16;
  if (task->multiply_type == ING_BF16 && ampere) return ING_OPERAND_BF16;
  return offer->options->allow_tf32 && ampere ? ING_OPERAND_TF32 : ING_OPERAND_F32;
}

ing_dtype ing_operand_storage(ing_operand operand) { return operands[operand].storage; }
const char *ing_operand_name(ing_operand operand) { return operands[operand].name; }

void ing_emit_operand(ing_launch *launch, ing_operand operand) {
  ing_emit(launch, "#define %s\n", operands[operand].macro);
}

bool ing_is_chunked(const ing_access *access, ing_operand operand) {
  const int last = access->rank - 1;
  return access->dtype == operands[operand].storage && ing_access_is_dense(access, last) &&
         ing_access_alignment(access, last) * ing_dtype_size(access->dtype) >= 16;
}

bool ing_suits_tma(const ing_offer *offer, const ing_access *access, ing_operand operand, int repeating_rank) {
  bool suits =
      ing_is_chunked(access, operand) && offer->schedule->buffers.items[access->buffer].kind != ING_BUFFER_CONSTANT;
  for (int axis = 0; axis < access->rank - 1; axis++) {
    const ing_dim stride = access->strides[axis];
    // A stride that is 0 for some shapes alone is a broadcast, unless an axis inside it is empty.
    const bool forward =
        ing_dim_lower(stride) > 0 || stride == ing_dim_mul(access->strides[axis + 1], access->shape[axis + 1]);
    suits = suits && (ing_dim_is(access->shape[axis], 1) || (axis < repeating_rank && ing_dim_is(stride, 0)) ||
                      (forward && ing_dim_typical(stride) > 0));
  }
  return suits;
}

ing_tensor_map ing_describe_tensor(const ing_access *access, int rank) {
  ing_graph *graph = ing_dim_graph(access->offset);
  ing_tensor_map map = {.buffer = access->buffer, .dtype = access->dtype, .offset = access->offset, .rank = rank};
  for (int k = 0; k < rank; k++) {
    const int axis = access->rank - 1 - k;
    const bool varies = axis >= 0 && !ing_access_is_uniform(access, axis);
    map.extents[k] = varies ? access->shape[axis] : ing_dim_const(graph, 1);
    map.strides[k] = varies && k ? access->strides[axis] : ing_dim_const(graph, k ? 16 : 1);
    map.box[k] = map.element_strides[k] = 1;
  }
  return map;
}

int ing_register_limit(int threads) {
  const int limit = 512 / (int)ing_divide_up(threads, 128) / 8 * 8;
  return limit < 248 ? limit : 248;
}

void ing_emit_wgmma(ing_launch *launch, ing_operand operand, int width, ing_wgmma_form form) {
  static const struct {
    const char *name, *parameters, *inputs;
  } forms[] = {
      [ING_WGMMA_SHARED] = {"multiply", "ing_u64 a, ing_u64 b, int add", "\"r\"(add), \"l\"(b), \"l\"(a)"},
      [ING_WGMMA_FIRST] = {"first_multiply", "ing_u64 a, ing_u64 b", "\"n\"(0), \"l\"(b), \"l\"(a)"},
      [ING_WGMMA_CHAINED] = {"add_chained", "const unsigned (&a)[4], ing_u64 b",
                             "\"n\"(1), \"l\"(b), \"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]), \"r\"(a[3])"},
      [ING_WGMMA_REGISTERS] = {"add_product", "const unsigned (&a)[4], ing_u64 b",
                               "\"n\"(1), \"l\"(b), \"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]), \"r\"(a[3])"},
  };
  const int sums = width / 2;
  const bool integer = !ing_dtype_is_float(operands[operand].storage);
  ing_emit(launch,
           "ING_DEVICE void %s(%s (&d)[%d], %s) {\n  asm volatile(\"{\\n.reg .pred add;\\nsetp.ne.b32 add, %%%d, 0;\\n"
           "wgmma.mma_async.sync.aligned.m64n%d%s {",
           forms[form].name, integer ? "int" : "float", sums, forms[form].parameters, sums, width,
           operands[operand].wgmma_types);
  for (int i = 0; i < sums; i++) ing_emit(launch, "%s%%%d", i ? ", " : "", i);
  if (form == ING_WGMMA_REGISTERS || form == ING_WGMMA_CHAINED) {
    ing_emit(launch, "}, {%%%d, %%%d, %%%d, %%%d}, %%%d, add, 1, 1, %d", sums + 2, sums + 3, sums + 4, sums + 5,
             sums + 1, form == ING_WGMMA_REGISTERS);
  } else {
    ing_emit(launch, "}, %%%d, %%%d, add%s", sums + 2, sums + 1, operands[operand].wgmma_flags);
  }
  ing_emit(launch, ";\\n}\"\n    :");
  for (int i = 0; i < sums; i++)
    ing_emit(launch, "%s \"%c%c\"(d[%d])", i ? "," : "", form == ING_WGMMA_FIRST ? '=' : '+', integer ? 'r' : 'f', i);
  ing_emit(launch, "\n    : %s);\n}\n", forms[form].inputs);
}

void ing_define_dim(ing_launch *launch, const char *name, ing_dim dim) {
  ing_emit(launch, "#define %s(p) (%s)\n", name, ing_emit_dim(launch, dim));
}

void ing_define_fault(ing_launch *launch, const char *name, int fault) {
  ing_emit(launch, "#define %s(p) %s\n", name, fault < 0 ? "(void)0" : ing_emit_fault(launch, fault));
}
