// Turns a task's code into instructions, once the sizes and strides are known, and gives them registers.
#include <stdlib.h>

#include "cpu/vm_instruction.h"

#define LARGEST_SLOPE (1 << 20)
#define TRANSPOSING_WIDTH 64

typedef struct vm_builder {
  ing_cpu_binder *binder;
  const ing_cpu_code *code;
  ing_cpu_vm *vm;
  ing_cpu_form result_form;
  int *values;   // by node: its instruction
  int *spreads;  // by instruction: its VM_SPREAD, or 0
} vm_builder;

static int emit(vm_builder *builder, instruction added) {
  added.size = (int64_t)ing_dtype_size(added.dtype);
  builder->vm->instructions[builder->vm->count] = added;
  return builder->vm->count++;
}

static instruction *at(const vm_builder *builder, int number) { return &builder->vm->instructions[number]; }

// The instruction that holds a node's value for every column.
static int spread_value(vm_builder *builder, int node) {
  const int value = builder->values[node];
  if (!at(builder, value)->slope) {
    return value;
  }
  if (!builder->spreads[value]) {
    builder->spreads[value] = emit(builder, (instruction){VM_SPREAD, at(builder, value)->form | ING_CPU_BY_COL, ING_I64,
                                                          .arg_count = 1, .args = {value}});
  }
  return builder->spreads[value];
}

static int emit_constant(vm_builder *builder, ing_dtype dtype, ing_scalar value) {
  instruction constant = {VM_CONSTANT, ING_CPU_UNIFORM, dtype};
  switch (dtype) {
    case ING_F32: constant.constant.f32 = (float)value.f; break;
    case ING_F64: constant.constant.f64 = value.f; break;
    case ING_I32: constant.constant.i32 = (int32_t)value.i; break;
    default: constant.constant.i64 = value.i; break;
  }
  return emit(builder, constant);
}

static int emit_index(vm_builder *builder, int source) {
  const ing_cpu_axes *axes = &builder->vm->axes;
  for (int axis = 0; axis < axes->rank; axis++) {
    if (axes->source[axis] == source) {
      return emit(builder, (instruction){VM_INDEX, axis == axes->rank - 2 ? ING_CPU_BY_ROW : ING_CPU_UNIFORM, ING_I64,
                                         .slope = axis == axes->rank - 1, .slot = axis});
    }
  }
  return emit_constant(builder, ING_I64, (ing_scalar){.i = 0});
}

// A view on the walked axes. It keeps the strides of the outer ones, and has the pitch and the step as its shape.
static const ing_cpu_view *walk_access(vm_builder *builder, const ing_access *access, ing_cpu_form *out_form) {
  const ing_cpu_axes *axes = &builder->vm->axes;
  const ing_cpu_view whole = ing_cpu_bind_view(builder->binder, access);
  ing_cpu_view *view = ing_arena_copy(builder->binder->arena, &whole, 1, sizeof whole);
  view->rank = axes->rank - 2;
  for (int axis = 0; axis < axes->rank; axis++) {
    const int64_t stride = axes->source[axis] < 0 ? 0 : whole.strides[axes->source[axis]];
    *(axis < view->rank ? &view->strides[axis] : &view->shape[axis - view->rank]) = stride;
  }
  const int64_t pitch = view->shape[0], step = view->shape[1];
  // The one row of a tile is all of it.
  const bool is_whole = step && axes->extents[axes->rank - 2] == 1;
  *out_form = (pitch || is_whole ? ING_CPU_BY_ROW : 0) | (step ? ING_CPU_BY_COL : 0);
  if (llabs(pitch) == view->size && llabs(step) > 4 * view->size) {
    builder->vm->widest = TRANSPOSING_WIDTH;
  }
  return view;
}

// Whether a view's elements lie as a register of this form would hold them.
static bool is_like_register(const ing_cpu_view *view, ing_cpu_form form) {
  const int64_t step = form == ING_CPU_BY_ROW ? view->shape[0] : view->shape[1];
  return view->dtype == ing_compute_type(view->dtype) && (form == ING_CPU_UNIFORM || step == view->size);
}

static int emit_read(vm_builder *builder, const ing_expr *x) {
  instruction read = {.dtype = x->dtype};
  read.view = walk_access(builder, &builder->code->task->reads.items[x->slot], &read.form);
  read.kind = is_like_register(read.view, read.form) ? VM_VIEW : VM_READ;
  read.op = ing_cpu_find_copy(builder->binder->kernels, x->dtype, read.view->dtype);
  return emit(builder, read);
}

// The gather kernels take 32-bit elements as they are, at 32-bit offsets that are not negative.
static bool can_gather(const ing_cpu_view *view) {
  double reach = 0;
  for (int axis = 0; axis < view->rank; axis++) {
    reach += view->strides[axis] < 0 ? INT32_MAX : (double)view->shape[axis] * (double)view->strides[axis] / 4;
  }
  return (view->dtype == ING_F32 || view->dtype == ING_I32) && reach < INT32_MAX;
}

static int emit_load(vm_builder *builder, const ing_cpu_node *node) {
  const ing_expr *x = node->expr;
  const ing_cpu_view view = ing_cpu_bind_view(builder->binder, &builder->code->task->reads.items[x->slot]);
  instruction load = {VM_LOAD, .dtype = x->dtype, .arg_count = x->arg_count,
                      .view = ing_arena_copy(builder->binder->arena, &view, 1, sizeof view),
                      .op = ing_cpu_find_copy(builder->binder->kernels, x->dtype, view.dtype)};
  for (int k = 0; k < x->arg_count; k++) {
    load.is_gathered |= (at(builder, builder->values[node->args[k]])->form & ING_CPU_BY_COL) && can_gather(&view);
  }
  for (int k = 0; k < x->arg_count; k++) {
    load.args[k] = load.is_gathered ? spread_value(builder, node->args[k]) : builder->values[node->args[k]];
    const instruction *index = at(builder, load.args[k]);
    load.form |= index->form | (index->slope ? ING_CPU_BY_COL : 0);
    // Taller tiles share the work on an index that varies only by column.
    builder->vm->widest =
        index->form == ING_CPU_BY_COL ? ing_min(builder->vm->widest, 2 * TRANSPOSING_WIDTH) : builder->vm->widest;
  }
  return emit(builder, load);
}

static bool is_small_constant(const instruction *x) {
  return x->kind == VM_CONSTANT && x->constant.i64 > -LARGEST_SLOPE && x->constant.i64 < LARGEST_SLOPE;
}

// The slope of an operation's result, where it can keep one; else 0.
static int64_t find_slope(const vm_builder *builder, const ing_cpu_node *node) {
  const ing_expr *x = node->expr;
  if (x->dtype != ING_I64 || x->arg_count != 2) {
    return 0;
  }
  const instruction *a = at(builder, builder->values[node->args[0]]), *b = at(builder, builder->values[node->args[1]]);
  int64_t slope = 0;
  if ((a->form | b->form) & ING_CPU_BY_COL) {
    return 0;
  }
  if (x->op == ING_X_ADD || x->op == ING_X_SUB) {
    slope = x->op == ING_X_ADD ? a->slope + b->slope : a->slope - b->slope;
  } else if (x->op == ING_X_MUL) {
    slope = is_small_constant(a) ? a->constant.i64 * b->slope : is_small_constant(b) ? b->constant.i64 * a->slope : 0;
  }
  return llabs(slope) < LARGEST_SLOPE ? slope : 0;
}

static int emit_operation(vm_builder *builder, const ing_cpu_node *node, ing_cpu_op *op, ing_dtype dtype) {
  instruction operation = {op ? VM_OPERATE : VM_CHECK,
                           .dtype = dtype,
                           .slope = find_slope(builder, node),
                           .slot = node->expr->slot,
                           .arg_count = node->expr->arg_count,
                           .expr = node->expr,
                           .op = op};
  for (int k = 0; k < operation.arg_count; k++) {
    operation.args[k] = operation.slope ? builder->values[node->args[k]] : spread_value(builder, node->args[k]);
    operation.form |= at(builder, operation.args[k])->form;
  }
  return emit(builder, operation);
}

// Returns -1 unless the node compares two indices that pass each other along the columns, as a mask's or a border's do.
static int emit_comparison(vm_builder *builder, const ing_cpu_node *node) {
  const ing_expr *x = node->expr;
  if ((x->op != ING_X_LT && x->op != ING_X_LE) || x->args[0]->dtype != ING_I64) {
    return -1;
  }
  const int left = builder->values[node->args[0]], right = builder->values[node->args[1]];
  const ing_cpu_form form = at(builder, left)->form | at(builder, right)->form;
  const int64_t gain = at(builder, left)->slope - at(builder, right)->slope;
  if ((form & ING_CPU_BY_COL) || llabs(gain) != 1) {
    return -1;
  }
  return emit(builder, (instruction){VM_COMPARE, form | ING_CPU_BY_COL, x->dtype, .slot = (int)gain, .arg_count = 2,
                                     .args = {left, right}, .expr = x});
}

static int emit_copy(vm_builder *builder, int value, ing_dtype to, ing_dtype from, ing_cpu_form form) {
  return emit(builder, (instruction){VM_OPERATE, form, to, .arg_count = 1, .args = {value},
                                     .op = ing_cpu_find_copy(builder->binder->kernels, to, from)});
}

static int emit_node(vm_builder *builder, const ing_cpu_node *node) {
  const ing_cpu_kernels *kernels = builder->binder->kernels;
  const ing_expr *x = node->expr;
  switch (x->op) {
    case ING_X_CONST: return emit_constant(builder, x->dtype, x->constant);
    case ING_X_DIM:
      return emit_constant(builder, ING_I64, (ing_scalar){.i = ing_dim_eval(x->dim, builder->binder->symbols)});
    case ING_X_INDEX: return emit_index(builder, x->slot);
    case ING_X_ARG: return emit_read(builder, x);
    case ING_X_LOAD: return emit_load(builder, node);
    case ING_X_RESULT: return emit(builder, (instruction){VM_RESULT, builder->result_form, x->dtype, .slot = x->slot});
    case ING_X_CAST:
      return emit_operation(builder, node, ing_cpu_find_cast(kernels, x->target, x->args[0]->dtype), x->dtype);
    case ING_X_BITCAST: {
      const int bits =
          emit_operation(builder, node, ing_cpu_find_copy(kernels, x->source, x->args[0]->dtype), x->source);
      return emit_copy(builder, bits, x->dtype, x->target, at(builder, bits)->form);
    }
    case ING_X_CHECK: return at(builder, emit_operation(builder, node, NULL, ING_I64))->args[0];
    default: {
      const int comparison = emit_comparison(builder, node);
      return comparison >= 0
                 ? comparison
                 : emit_operation(builder, node, ing_cpu_find_op(kernels, x->op, x->args[x->arg_count - 1]->dtype),
                                  x->dtype);
    }
  }
}

static void emit_fold(vm_builder *builder, int index, int value) {
  const ing_reducer reducer = builder->code->task->reductions.items[index].reducer;
  const ing_dtype dtype = at(builder, value)->dtype;
  if (at(builder, value)->form != ING_CPU_FULL) {
    value = emit_copy(builder, value, dtype, dtype, ING_CPU_FULL);
  }
  instruction fold = {VM_FOLD, ING_CPU_FULL, dtype, .slot = index, .arg_count = 1, .args = {value}, .reducer = reducer};
  if (reducer == ING_REDUCE_ARGMAX || reducer == ING_REDUCE_ARGMIN) {
    fold.kind = VM_SEARCH;
  } else {
    const ing_cpu_kernels *kernels = builder->binder->kernels;
    const ing_expr_op op = ing_cpu_reducer_op(reducer);
    fold.op = builder->result_form == ING_CPU_FULL ? kernels->find_op(op, dtype) : kernels->find_fold(reducer, dtype);
    fold.op = fold.op ? fold.op : ing_cpu_plain_op(op, dtype);
  }
  emit(builder, fold);
}

// Whether a write stores what was read as it was, so that the elements need not pass through a register.
static bool only_moves(const instruction *source, const instruction *store) {
  return source->kind == VM_READ && source->view->dtype == store->view->dtype && source->view->dtype != ING_BOOL;
}

static void emit_root(vm_builder *builder, const ing_cpu_root *root) {
  const int value = spread_value(builder, root->node);
  instruction *source = at(builder, value);
  instruction store = {VM_KEEP, ING_CPU_FULL, source->dtype, .arg_count = 1, .args = {value}};
  const bool is_free = source->kind == VM_OPERATE && !source->view;
  if (root->fate == ING_CPU_FOLD) {
    emit_fold(builder, root->index, value);
    return;
  }
  if (root->fate == ING_CPU_WRITE) {
    store.kind = VM_WRITE;
    store.view = walk_access(builder, &builder->code->task->writes.items[root->index].to, &store.form);
    if (source->form == store.form && is_like_register(store.view, store.form) &&
        (is_free || (source->kind == VM_LOAD && !source->target))) {
      *(is_free ? &source->view : &source->target) = store.view;
      return;
    }
    if (only_moves(source, &store)) {
      store.dtype = store.view->dtype;
      store.args[0] = emit(builder, (instruction){VM_VIEW, source->form, store.dtype, .view = source->view});
    }
  } else if (is_free && source->form == ING_CPU_FULL) {
    source->replaces_result = true;
    return;
  }
  store.op = ing_cpu_find_copy(builder->binder->kernels, store.view ? store.view->dtype : store.dtype, store.dtype);
  emit(builder, store);
}

static void drop_unused_values(ing_arena *arena, ing_cpu_vm *vm) {
  int *places = ING_NEW(arena, int, vm->count), count = 0;
  for (int i = 0; i < vm->count; i++) {
    for (int k = 0; k < vm->instructions[i].arg_count; k++) {
      places[vm->instructions[i].args[k]] = -1;
    }
  }
  for (int i = 0; i < vm->count; i++) {
    instruction *x = &vm->instructions[i];
    for (int k = 0; k < x->arg_count; k++) {
      x->args[k] = places[x->args[k]];
    }
    if ((x->kind != VM_CONSTANT && x->kind != VM_READ) || places[i] < 0) {
      vm->instructions[places[i] = count++] = *x;
    }
  }
  vm->count = count;
}

static bool needs_register(const instruction *x) {
  return x->kind == VM_INDEX || x->kind == VM_SPREAD || x->kind == VM_COMPARE || x->kind == VM_READ ||
         (x->kind == VM_LOAD && !x->target) || (x->kind == VM_OPERATE && !x->view && !x->replaces_result);
}

// Registers are handed out from a stack, so the one that an operation reads last is the one that it overwrites.
static void allocate_registers(ing_cpu_binder *binder, ing_cpu_vm *vm) {
  int *last_use = ING_NEW(binder->arena, int, vm->count);
  int64_t *spare = ING_NEW(binder->arena, int64_t, vm->count);
  for (int i = 0; i < vm->count; i++) {
    for (int k = 0; k < vm->instructions[i].arg_count; k++) {
      last_use[vm->instructions[i].args[k]] = i;
    }
  }
  // An odd number of cache lines apart, so that registers do not compete for the same sets.
  const int64_t register_bytes = ing_round_up(vm->capacity * 8, 128) + 320;
  int64_t used = ing_round_up(vm->count * (int64_t)sizeof(ing_cpu_block), 64);
  int spare_count = 0;
  for (int i = 0; i < vm->count; i++) {
    instruction *x = &vm->instructions[i];
    for (int after = 0; after < 2; after++) {
      for (int k = 0; k < x->arg_count; k++) {
        const instruction *arg = &vm->instructions[x->args[k]];
        const bool can_overwrite = x->kind == VM_OPERATE && arg->form == x->form && arg->size == x->size;
        if (last_use[x->args[k]] == i && needs_register(arg) && (after || can_overwrite)) {
          spare[spare_count++] = arg->offset;
          last_use[x->args[k]] = -1;
        }
      }
      if (!after && needs_register(x)) {
        x->offset = spare_count > 0 ? spare[--spare_count] : (used += register_bytes) - register_bytes;
      }
    }
  }
  binder->register_bytes = ing_max(binder->register_bytes, used);
}

static bool *find_live_nodes(ing_arena *arena, const ing_cpu_code *code, const bool *wanted) {
  bool *live = ING_NEW(arena, bool, code->nodes.count);
  for (int i = 0; i < code->roots.count; i++) {
    live[code->roots.items[i].node] |= !wanted || wanted[i];
  }
  for (int i = code->nodes.count - 1; i >= 0; i--) {
    for (int k = 0; live[i] && k < code->nodes.items[i].expr->arg_count; k++) {
      live[code->nodes.items[i].args[k]] = true;
    }
  }
  return live;
}

const ing_cpu_vm *ing_cpu_bind_vm(ing_cpu_binder *binder, const ing_cpu_code *code, const ing_cpu_axes *axes,
                                  ing_cpu_vm_options options) {
  ing_arena *arena = binder->arena;
  int most = 2 * code->roots.count;
  for (int i = 0; i < code->nodes.count; i++) {
    const ing_expr *x = code->nodes.items[i].expr;
    most += 1 + (x->op == ING_X_BITCAST) + (x->dtype == ING_I64);
  }
  ing_cpu_vm *vm = ING_NEW(arena, ing_cpu_vm, 1);
  const int64_t capacity = options.capacity ? options.capacity : ING_CPU_TILE;
  *vm = (ing_cpu_vm){binder->kernels, *axes, 0, ING_NEW(arena, instruction, most), capacity, capacity};
  vm_builder builder = {
      binder, code, vm, options.result_form, ING_NEW(arena, int, code->nodes.count), ING_NEW(arena, int, most)};
  const bool *live = find_live_nodes(arena, code, options.wanted);
  for (int root = 0, node = 0; root < code->roots.count; root++) {
    for (; node < code->roots.items[root].node_end; node++) {
      builder.values[node] = live[node] ? emit_node(&builder, &code->nodes.items[node]) : -1;
    }
    if (!options.wanted || options.wanted[root]) {
      emit_root(&builder, &code->roots.items[root]);
    }
  }
  ing_cpu_make_chains(arena, vm);
  drop_unused_values(arena, vm);
  allocate_registers(binder, vm);
  return vm;
}
