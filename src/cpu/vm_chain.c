// Joins cheap operations into chains, where each one's value goes only to the next.
#include <math.h>

#include "cpu/vm_instruction.h"

#define NO_LINK ING_LINK_LOAD

// What an instruction does to the value of its operand `k`, or NO_LINK.
static ing_cpu_link_op find_link(const instruction *all, const instruction *x, int k) {
  const instruction *value = &all[x->args[k]], *other = &all[x->args[x->arg_count - 1 - k]];
  const bool is_number = other->kind == VM_CONSTANT && !isnan(other->constant.f32);
  if (x->kind == VM_WRITE) {
    const bool is_byte = x->view->dtype == ING_U8 || x->view->dtype == ING_I8;
    return is_byte && (x->form & ING_CPU_BY_COL) && x->view->shape[1] == 1 ? ING_LINK_STORE_BYTES : NO_LINK;
  }
  if (x->kind != VM_OPERATE || !(x->form & ING_CPU_BY_COL) || !x->expr || x->size != 4 || value->size != 4) {
    return NO_LINK;
  }
  if (value->dtype == ING_I32) {
    switch (x->expr->op) {
      case ING_X_ADD: return ING_LINK_ADD_I32;
      case ING_X_SUB: return k == 0 ? ING_LINK_SUB_I32 : NO_LINK;
      case ING_X_CAST: return x->expr->target == ING_F32 ? ING_LINK_FROM_I32 : NO_LINK;
      default: return NO_LINK;
    }
  }
  switch (x->expr->op) {
    case ING_X_ADD: return ING_LINK_ADD;
    case ING_X_SUB: return k == 0 ? ING_LINK_SUB : ING_LINK_SUB_FROM;
    case ING_X_MUL: return value == other ? ING_LINK_SQUARE : ING_LINK_MUL;
    case ING_X_DIV: return k == 0 ? ING_LINK_DIV : NO_LINK;
    case ING_X_MAX: return is_number ? ING_LINK_AT_LEAST : NO_LINK;
    case ING_X_MIN: return is_number ? ING_LINK_AT_MOST : NO_LINK;
    case ING_X_ROUND: return ING_LINK_ROUND;
    case ING_X_CAST:
      return x->expr->target == ING_U8 ? ING_LINK_TO_U8 : x->expr->target == ING_I8 ? ING_LINK_TO_I8 : NO_LINK;
    default: return NO_LINK;
  }
}

// The operand whose value the instruction can take over in registers, or -1. It prefers one that is a link itself.
static int choose_operand(const instruction *all, const int *uses, const instruction *x, int *depths) {
  int best = -1, depth = 0;
  for (int k = 0; (x->kind == VM_OPERATE || x->kind == VM_WRITE) && k < x->arg_count; k++) {
    const instruction *value = &all[x->args[k]];
    const ing_cpu_link_op op = find_link(all, x, k);
    const bool is_private = uses[x->args[k]] == (op == ING_LINK_SQUARE ? 2 : 1);
    const bool is_byte_read = value->kind == VM_READ && value->view->shape[1] == 1 &&
                              (value->view->dtype == ING_U8 || value->view->dtype == ING_I8);
    const bool can_join = is_private && value->form == x->form &&
                          (is_byte_read || (!value->view && depths[x->args[k]] < MAX_OPERANDS - 1));
    const int own = 1 + (can_join ? depths[x->args[k]] + is_byte_read : 0);
    if (op != NO_LINK && own > depth) {
      best = k;
      depth = own;
    }
  }
  depths[x - all] = depth;
  return best;
}

// Turns x into a chain of `depth` links that ends with it. Block 0 is the result, and block k + 1 is operand k.
static void make_chain(ing_arena *arena, instruction *all, const int *choices, instruction *x, int depth) {
  ing_cpu_link *links = ING_NEW(arena, ing_cpu_link, depth + 2);
  instruction chain = *x;
  chain.kind = VM_OPERATE;
  chain.arg_count = 0;
  links[depth + 1] = (ing_cpu_link){ING_LINK_STORE, 0};
  int at = (int)(x - all);
  for (; depth > 0 && all[at].kind != VM_READ; depth--) {
    instruction *link = &all[at];
    const int k = choices[at];
    links[depth].op = find_link(all, link, k);
    if (link->arg_count == 2 && links[depth].op != ING_LINK_SQUARE) {
      chain.args[chain.arg_count++] = link->args[1 - k];
      links[depth].block = chain.arg_count;
    }
    at = link->args[k];
    *link = (instruction){VM_CONSTANT};
  }
  chain.args[chain.arg_count++] = at;
  links[depth] = (ing_cpu_link){ING_LINK_LOAD, chain.arg_count};
  if (depth > 0) {
    links[depth].op = all[at].view->dtype == ING_U8 ? ING_LINK_LOAD_U8 : ING_LINK_LOAD_I8;
    all[at].kind = VM_VIEW;
  }
  chain.links = links + depth;
  *x = chain;
}

void ing_cpu_make_chains(ing_arena *arena, ing_cpu_vm *vm) {
  instruction *all = vm->instructions;
  int *uses = ING_NEW(arena, int, 3 * vm->count), *choices = uses + vm->count, *depths = choices + vm->count;
  for (int i = 0; i < vm->count; i++) {
    for (int k = 0; k < all[i].arg_count; k++) {
      uses[all[i].args[k]]++;
    }
  }
  for (int i = 0; i < vm->count; i++) {
    choices[i] = choose_operand(all, uses, &all[i], depths);
  }
  for (int i = vm->count - 1; i >= 0; i--) {
    if (depths[i] > 1 && all[i].kind != VM_CONSTANT) {
      make_chain(arena, all, choices, &all[i], depths[i]);
    }
  }
}
