// Walks over expressions: listing, rewriting, evaluating and printing.
#include <inttypes.h>
#include <string.h>

#include "ir/apply.h"
#include "ir/graph.h"

// Most expressions are small, and a walk over one of those allocates nothing.
enum { INLINE_COUNT = 64 };

typedef struct visit {
  const ing_expr *x;
  int next_arg;
} visit;

typedef struct entry {
  const ing_expr *x, *result;
} entry;

// Yields each distinct subexpression once, operands first, without recursion.
typedef struct walk {
  ing_arena *arena;
  ING_LIST(visit) stack;
  entry *entries;  // a hash table of what has been seen
  int count, capacity;
  visit inline_stack[INLINE_COUNT];
  entry inline_entries[INLINE_COUNT];
} walk;

static void start_walk(walk *w, ing_arena *arena) {
  w->arena = arena;
  w->stack.items = w->inline_stack;
  w->stack.count = 0;
  w->stack.capacity = INLINE_COUNT;
  w->entries = memset(w->inline_entries, 0, sizeof(w->inline_entries));
  w->count = 0;
  w->capacity = INLINE_COUNT;
}

static entry *find_entry(const walk *w, const ing_expr *x) {
  const unsigned mask = (unsigned)w->capacity - 1;
  unsigned at = ((unsigned)x->id * 2654435761U >> 7) & mask;
  while (w->entries[at].x && w->entries[at].x != x) {
    at = (at + 1) & mask;
  }
  return &w->entries[at];
}

static void enter(walk *w, const ing_expr *x) {
  if (find_entry(w, x)->x) {
    return;
  }
  if (2 * ++w->count > w->capacity) {
    const entry *old = w->entries;
    const int old_capacity = w->capacity;
    w->capacity *= 4;
    w->entries = ING_NEW(w->arena, entry, w->capacity);
    for (int i = 0; i < old_capacity; i++) {
      if (old[i].x) {
        *find_entry(w, old[i].x) = old[i];
      }
    }
  }
  find_entry(w, x)->x = x;
  ING_PUSH(w->arena, w->stack, (visit){x, 0});
}

static const ing_expr *next(walk *w) {
  while (w->stack.count > 0) {
    visit *top = &w->stack.items[w->stack.count - 1];
    if (top->next_arg == top->x->arg_count) {
      w->stack.count--;
      return top->x;
    }
    enter(w, top->x->args[top->next_arg++]);
  }
  return NULL;
}

ing_expr_list ing_x_flatten(ing_arena *arena, int root_count, const ing_expr *const *roots) {
  ing_expr_list list = {0};
  walk w;
  start_walk(&w, arena);
  for (int i = 0; i < root_count; i++) {
    enter(&w, roots[i]);
    for (const ing_expr *x = next(&w); x; x = next(&w)) {
      ING_PUSH(arena, list, x);
    }
  }
  return list;
}

int ing_x_position(const ing_expr_list *list, const ing_expr *x) {
  int at = list->count - 1;
  while (at >= 0 && list->items[at] != x) {
    at--;
  }
  return at;
}

const ing_expr *ing_x_rewrite(const ing_expr *root, const ing_expr *(*rewrite)(void *state, const ing_expr *x),
                              void *state) {
  walk w;
  start_walk(&w, root->graph->arena);
  enter(&w, root);
  for (const ing_expr *x = next(&w); x; x = next(&w)) {
    const ing_expr *args[ING_MAX_RANK];
    for (int i = 0; i < x->arg_count; i++) {
      args[i] = find_entry(&w, x->args[i])->result;
    }
    // An operation may collapse into one of its operands, which must not be rewritten a second time.
    const ing_expr *rebuilt = ing_x_with_args(x, args);
    const bool collapsed = rebuilt != x && (rebuilt->op != x->op || rebuilt->arg_count == 0);
    bool is_operand = false;
    for (int i = 0; i < x->arg_count; i++) {
      is_operand |= rebuilt == args[i];
    }
    const bool is_leaf = rebuilt->op == ING_X_ARG || rebuilt->op == ING_X_LOAD || rebuilt->op == ING_X_INDEX ||
                         rebuilt->op == ING_X_RESULT || rebuilt->op == ING_X_DIM;
    find_entry(&w, x)->result = is_operand || (collapsed && is_leaf) ? rebuilt : rewrite(state, rebuilt);
  }
  return find_entry(&w, root)->result;
}

ing_scalar ing_x_eval(const ing_expr *x, const int64_t *symbols) {
  if (x->op == ING_X_CONST) {
    return x->constant;
  }
  if (x->op == ING_X_DIM) {
    return (ing_scalar){.i = ing_dim_eval(x->dim, symbols)};
  }
  ing_scalar values[3] = {0};
  for (int i = 0; i < x->arg_count; i++) {
    values[i] = ing_x_eval(x->args[i], symbols);
  }
  ing_scalar result = values[0];
  if (x->op != ING_X_CHECK) {
    ing_apply(x, (const ing_scalar *[]){&values[0], &values[1], &values[2]}, &result, 1);
  }
  return result;
}

// `names` has a nonzero number for each part that is printed apart, because it is shared or would nest too deeply.
static void print_part(ing_text *text, const ing_expr_list *list, const int *names, const ing_expr *x) {
  switch (x->op) {
    case ING_X_CONST:
      if (ing_dtype_is_float(x->dtype)) {
        ing_text_add(text, "%.*g", x->dtype == ING_F32 ? 9 : 17, x->constant.f);
      } else {
        ing_text_add(text, "%" PRId64, x->constant.i);
      }
      return;
    case ING_X_DIM: ing_dim_print(text, x->dim); return;
    case ING_X_INDEX: ing_text_add(text, "i%d", x->slot); return;
    case ING_X_ARG: ing_text_add(text, "$%d", x->slot); return;
    case ING_X_RESULT: ing_text_add(text, "r%d", x->slot); return;
    case ING_X_LOAD: ing_text_add(text, "$%d[", x->slot); break;
    case ING_X_CAST: ing_text_add(text, "%s(", ing_dtype_suffix(x->target)); break;
    case ING_X_BITCAST:
      ing_text_add(text, "%s_as_%s(", ing_dtype_suffix(x->source), ing_dtype_suffix(x->target));
      break;
    default: ing_text_add(text, "%s(", ing_expr_op_name(x->op));
  }
  for (int i = 0; i < x->arg_count; i++) {
    const int name = names[ing_x_position(list, x->args[i])];
    ing_text_add(text, "%s", i > 0 ? ", " : "");
    if (name) {
      ing_text_add(text, "t%d", name);
    } else {
      print_part(text, list, names, x->args[i]);
    }
  }
  ing_text_add(text, x->op == ING_X_LOAD ? "]" : ")");
}

void ing_x_print(ing_text *text, const ing_expr *x) {
  const ing_expr_list list = ing_x_flatten(text->arena, 1, &x);
  int *names = ING_NEW(text->arena, int, list.count);  // holds the number of uses until a part's turn comes
  for (int i = 0; i < list.count; i++) {
    for (int k = 0; k < list.items[i]->arg_count; k++) {
      names[ing_x_position(&list, list.items[i]->args[k])]++;
    }
  }
  int name_count = 0;
  for (int i = 0; i < list.count - 1; i++) {
    const bool apart = list.items[i]->arg_count > 0 && (names[i] > 1 || list.items[i]->size > INLINE_COUNT);
    names[i] = apart ? ++name_count : 0;
    if (apart) {
      ing_text_add(text, "t%d = ", names[i]);
      print_part(text, &list, names, list.items[i]);
      ing_text_add(text, "; ");
    }
  }
  print_part(text, &list, names, x);
}
