// Einsum, as a chain of matrix products from left to right.
#include <ctype.h>

#include "ops/parts.h"

// Labels are numbered so that the axes of an ellipsis come first, then A to Z, then a to z: the implicit output order.
enum { FIRST_LETTER = ING_MAX_RANK, LETTER_COUNT = 26, LABEL_COUNT = FIRST_LETTER + 2 * LETTER_COUNT };

typedef struct labels {
  int count;
  int at[ING_MAX_RANK];
} labels;

typedef struct term {
  ing_node *x;
  labels axes;
} term;

typedef struct equation {
  ing_op *op;
  const char *text, *next;
  int ellipsis_rank;
  int uses[LABEL_COUNT];
  ing_dim extents[LABEL_COUNT];
} equation;

static _Noreturn void fail(const equation *e, const char *why) {
  ing_op_invalid(e->op, "the equation '%s' %s", e->text, why);
}

static void add_label(const equation *e, labels *list, int label) {
  if (list->count == ING_MAX_RANK) {
    fail(e, "needs a tensor of too high a rank");
  }
  list->at[list->count++] = label;
}

static uint64_t label_set(const labels *list) {
  uint64_t set = 0;
  for (int k = 0; k < list->count; k++) {
    set |= 1ULL << list->at[k];
  }
  return set;
}

// Reads up to the next comma or arrow. For the output, `rank` is -1.
static labels parse_term(equation *e, int rank) {
  labels letters = {0};
  int ellipsis_at = -1;
  for (; *e->next && *e->next != ',' && *e->next != '-'; e->next++) {
    const char c = *e->next;
    if (c == '.' && e->next[1] == '.' && e->next[2] == '.' && ellipsis_at < 0) {
      ellipsis_at = letters.count;
      e->next += 2;
    } else if ((c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z')) {
      add_label(e, &letters, FIRST_LETTER + (c >= 'a' ? LETTER_COUNT + c - 'a' : c - 'A'));
    } else if (!isspace((unsigned char)c)) {
      fail(e, "holds a character that is out of place");
    }
  }
  const int hidden = rank < 0 ? e->ellipsis_rank : rank - letters.count;
  if (rank >= 0 && (hidden < 0 || (hidden > 0 && ellipsis_at < 0))) {
    fail(e, "does not fit the ranks of the inputs");
  }
  e->ellipsis_rank = hidden > e->ellipsis_rank ? hidden : e->ellipsis_rank;
  labels all = {0};
  for (int k = 0; k <= letters.count; k++) {
    for (int i = 0; k == ellipsis_at && i < hidden; i++) {
      add_label(e, &all, FIRST_LETTER - hidden + i);
    }
    if (k < letters.count) {
      add_label(e, &all, letters.at[k]);
    }
  }
  return all;
}

static void note_extents(equation *e, const term *input) {
  for (int k = 0; k < input->axes.count; k++) {
    const int label = input->axes.at[k];
    const ing_dim extent = input->x->shape.dims[k];
    e->extents[label] =
        e->uses[label]++ ? ing_broadcast_shapes(ING_DIMS(e->extents[label]), ING_DIMS(extent)).dims[0] : extent;
  }
}

static labels parse_output(equation *e) {
  labels output = {0};
  if (*e->next == '-' && e->next[1] == '>') {
    e->next += 2;
    output = parse_term(e, -1);
  } else {
    for (int label = 0; label < LABEL_COUNT; label++) {
      if (label < FIRST_LETTER ? e->uses[label] > 0 : e->uses[label] == 1) {
        add_label(e, &output, label);
      }
    }
  }
  bool is_valid = !*e->next && __builtin_popcountll(label_set(&output)) == output.count;
  for (int k = 0; k < output.count; k++) {
    is_valid = is_valid && e->uses[output.at[k]] > 0;
  }
  if (!is_valid) {
    fail(e, "must have one term for each input, and an output of distinct labels that they use");
  }
  return output;
}

static ing_shape shape_of(const equation *e, const labels *list) {
  ing_shape shape = {list->count};
  for (int k = 0; k < list->count; k++) {
    shape.dims[k] = e->extents[list->at[k]];
  }
  return shape;
}

// Appends the labels of `from` that are in `set` and not yet in `to`.
static void add_labels(const equation *e, labels *to, const labels *from, uint64_t set) {
  for (int k = 0; k < from->count; k++) {
    if ((set & ~label_set(to)) >> from->at[k] & 1) {
      add_label(e, to, from->at[k]);
    }
  }
}

// A view with these axes, which takes diagonals and broadcasts, summed over the labels that they leave out.
static ing_node *arrange(const equation *e, const term *t, const labels *wanted) {
  labels all = *wanted;
  add_labels(e, &all, &t->axes, UINT64_MAX);
  const ing_shape own = shape_of(e, &t->axes);
  const ing_shape shape = shape_of(e, &all);
  ing_dim starts[ING_MAX_RANK];
  ing_dim steps[ING_MAX_RANK * ING_MAX_RANK];
  for (int a = 0; a < own.rank; a++) {
    starts[a] = ing_op_dim(e->op, 0);
    for (int k = 0; k < all.count; k++) {
      steps[k * own.rank + a] = ing_op_dim(e->op, all.at[k] == t->axes.at[a]);
    }
  }
  ing_node *view = ing_view(ing_broadcast(t->x, &own), &shape, starts, steps);
  const uint32_t summed = ing_axis_range(wanted->count, all.count);
  return summed ? ing_squeeze(ing_reduce(ING_REDUCE_SUM, ing_widen(view), summed), summed) : view;
}

// [batch..., rows, columns], where each of the last two stands for several labels.
static ing_node *as_matrices(const equation *e, const term *t, const labels *batch, const labels *rows,
                             const labels *columns) {
  labels all = *batch;
  add_labels(e, &all, rows, UINT64_MAX);
  add_labels(e, &all, columns, UINT64_MAX);
  ing_node *x = arrange(e, t, &all);
  ing_shape shape = shape_of(e, batch);
  ing_push_dim(&shape, ing_span(x, batch->count, batch->count + rows->count));
  ing_push_dim(&shape, ing_span(x, batch->count + rows->count, all.count));
  return ing_reshape(x, &shape);
}

static term contract(const equation *e, const term *a, const term *b, uint64_t needed) {
  const uint64_t shared = label_set(&a->axes) & label_set(&b->axes);
  labels batch = {0};
  labels rows = {0};
  labels inner = {0};
  labels columns = {0};
  add_labels(e, &batch, &a->axes, shared & needed);
  add_labels(e, &rows, &a->axes, ~shared & needed);
  add_labels(e, &inner, &a->axes, shared & ~needed);
  add_labels(e, &columns, &b->axes, ~shared & needed);
  ing_node *left = as_matrices(e, a, &batch, &rows, &inner);
  ing_node *right = as_matrices(e, b, &batch, &inner, &columns);
  if (left->dtype != right->dtype) {
    left = ing_widen(left);
    right = ing_widen(right);
  }
  term result = {inner.count > 0 ? ing_matmul(left, right) : ing_binary(ING_X_MUL, left, right), batch};
  add_labels(e, &result.axes, &rows, UINT64_MAX);
  add_labels(e, &result.axes, &columns, UINT64_MAX);
  const ing_shape shape = shape_of(e, &result.axes);
  result.x = ing_reshape(result.x, &shape);
  return result;
}

static void lower_einsum(ing_op *op) {
  const char *text = ing_attr_required(op, "equation", ING_ATTR_STRING)->strings[0].data;
  const int count = op->node->inputs.count;
  equation e = {op, text, text};
  term *terms = ING_NEW(op->graph->arena, term, count);
  for (int i = 0; i < count; i++) {
    if (i > 0 && *e.next++ != ',') {
      fail(&e, "has fewer terms than the node has inputs");
    }
    terms[i] = (term){op->in[i], parse_term(&e, op->in[i]->shape.rank)};
    note_extents(&e, &terms[i]);
  }
  const labels output = parse_output(&e);
  uint64_t *needed_after = ING_NEW(op->graph->arena, uint64_t, count);
  needed_after[count - 1] = label_set(&output);
  for (int i = count - 1; i > 0; i--) {
    needed_after[i - 1] = needed_after[i] | label_set(&terms[i].axes);
  }
  term result = terms[0];
  for (int i = 1; i < count; i++) {
    result = contract(&e, &result, &terms[i], needed_after[i]);
  }
  op->out[0] = ing_cast(arrange(&e, &result, &output), op->in[0]->dtype);
}

const ing_op_def ing_einsum_ops[] = {
    {"Einsum", 12, "n|=*", lower_einsum},
    {0},
};
