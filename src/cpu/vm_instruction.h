// A bound vector program, as its binder and its interpreter see it.
#pragma once

#include "cpu/vm.h"

#define MAX_OPERANDS 16

typedef enum instruction_kind {
  VM_CONSTANT,
  VM_INDEX,    // the position along walked axis `slot`
  VM_SPREAD,   // gives an operand that has a slope a value for each column
  VM_COMPARE,  // of two indices, of which the first gains `slot`, 1 or -1, on the second with each column
  VM_VIEW,     // a tensor's elements where they lie
  VM_READ,     // a tensor's elements, converted into a register
  VM_RESULT,
  VM_OPERATE,
  VM_CHECK,
  VM_LOAD,
  VM_WRITE,
  VM_KEEP,
  VM_FOLD,
  VM_SEARCH,  // argmax or argmin
} instruction_kind;

typedef struct instruction {
  instruction_kind kind;
  ing_cpu_form form;
  ing_dtype dtype;
  int64_t size;  // of an element
  // An index that grows evenly along the columns is held as its value at the first one, with this growth. So a load of
  // a run of elements stays a block copy.
  int64_t slope;
  int slot, arg_count, args[MAX_OPERANDS];
  const ing_expr *expr;  // what a VM_OPERATE computes, if it is all of a node
  ing_cpu_op *op;
  const ing_cpu_link *links;  // these stand in for `op`
  ing_reducer reducer;
  // What it reads or writes. Strides are by walked axis, except in VM_LOAD.
  const ing_cpu_view *view;
  // VM_OPERATE puts its values straight into `view`, if there is one, or into result 0 if this is set.
  bool replaces_result;
  const ing_cpu_view *target;  // likewise for VM_LOAD
  bool is_gathered;            // VM_LOAD: some index varies freely by column, and the vector kernels can do it
  int64_t offset;              // of its register
  union {
    float f32;
    int32_t i32;
    double f64;
    int64_t i64;
  } constant;
} instruction;

struct ing_cpu_vm {
  const ing_cpu_kernels *kernels;
  ing_cpu_axes axes;
  int count;
  instruction *instructions;
  int64_t capacity, widest;  // of a tile
};

// Runs a VM_LOAD. `values` holds each instruction's values.
void ing_cpu_run_load(const ing_cpu_vm *vm, const instruction *load, const ing_cpu_block *values, const char *source,
                      ing_cpu_block out, int64_t rows, int64_t cols);

// The instructions that a chain takes over are left as unused constants.
void ing_cpu_make_chains(ing_arena *arena, ing_cpu_vm *vm);
