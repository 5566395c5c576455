// Operations on dimensions: division, minima and comparisons in canonical form, and the public face of polynomials.
#include "ir/dim.h"

#include <inttypes.h>

#include "base/integers.h"
#include "ir/polynomial.h"

// No extent comes near this, so in a minimum or a maximum such a constant means "no limit", as ONNX's Slice uses it.
#define NO_LIMIT 0x1p62

static ing_dim checked(ing_graph *graph, ing_dim result) {
  if (!result) {
    ing_graph_fail(graph, ING_LIMIT, "use smaller or fixed shapes",
                   "a size overflows 64 bits, or depends on the input shapes in too complex a way");
  }
  ing_refine_bounds(result);
  return result->facts.lower == result->facts.upper ? ing_dim_const(graph, result->facts.lower) : result;
}

static ing_dim difference(ing_dim a, ing_dim b) { return ing_refine_bounds(ing_poly_add_scaled(a, b, -1)); }
static ing_dim without_constant(ing_dim p) { return ing_poly_multiples(p, 1); }

bool ing_dim_at_most(ing_dim a, ing_dim b) {
  if (a->facts.upper < ING_UNBOUNDED && a->facts.upper <= b->facts.lower) {
    return true;
  }
  ing_dim gap = difference(b, a);
  return gap && gap->facts.lower >= 0;
}

static int64_t term_divisor(ing_dim p) {
  int64_t divisor = 0;
  for (int i = 0; i < p->term_count; i++) {
    divisor = ing_gcd(divisor, p->terms[i].coefficient);
  }
  return divisor;
}

static ing_dim divide_by_number(ing_dim a, int64_t b);

// Of a polynomial with no coefficient that b divides, and a constant in 0..b-1.
static ing_dim divide_remainder(ing_dim a, int64_t b) {
  if (a->term_count == 0) {
    return ing_dim_const(a->graph, 0);
  }
  const int64_t common = ing_gcd(term_divisor(a), b);
  if (common > 1) {
    return divide_by_number(ing_poly_addi(ing_poly_multiples(a, common), a->constant / common), b / common);
  }
  if (a->terms[0].coefficient < 0) {  // -x / b = -((x + b - 1) / b)
    return ing_poly_muli(divide_by_number(ing_poly_addi(ing_poly_muli(a, -1), b - 1), b), -1);
  }
  const ing_atom *inner = ing_poly_as_atom(a);
  int64_t product = 0;
  if (inner && inner->kind == ING_ATOM_DIV && ing_dim_is_const(inner->b) &&
      !__builtin_mul_overflow(inner->b->constant, b, &product)) {  // (x / c + k) / b = (x + k * c) / (c * b)
    return divide_by_number(ing_poly_add_scaled(inner->a, inner->b, a->constant), product);
  }
  return ing_poly_atom(a->graph, (ing_atom){.kind = ING_ATOM_DIV, .a = a, .b = ing_dim_const(a->graph, b)});
}

static ing_dim divide_by_number(ing_dim a, int64_t b) {
  if (!a || b == 1) {
    return a;
  }
  if (b == 0 || ing_dim_is_const(a)) {
    return ing_dim_const(a->graph, ing_floor_div(a->constant, b));
  }
  if (b < 0) {
    return b == INT64_MIN ? NULL : divide_by_number(ing_poly_muli(a, -1), -b);
  }
  ing_dim whole = ing_poly_addi(ing_poly_multiples(a, b), ing_floor_div(a->constant, b));
  ing_dim remainder = ing_poly_add_scaled(a, whole, -b);
  return remainder ? ing_poly_add_scaled(whole, divide_remainder(remainder, b), 1) : NULL;
}

// Divides both by an atom that every term of both has, if there is one.
static bool cancel_atom(ing_dim *a, ing_dim *b) {
  const ing_monomial *candidates = (*b)->terms[0].monomial;
  for (int i = 0; i < candidates->degree; i++) {
    ing_dim factors[2];
    ing_dim rests[2];
    if (ing_poly_split(*a, candidates->atoms[i], &factors[0], &rests[0]) && ing_dim_is(rests[0], 0) &&
        ing_poly_split(*b, candidates->atoms[i], &factors[1], &rests[1]) && ing_dim_is(rests[1], 0)) {
      *a = factors[0];
      *b = factors[1];
      return true;
    }
  }
  return false;
}

ing_dim ing_poly_div(ing_dim a, ing_dim b) {
  if (!a || !b) {
    return NULL;
  }
  if (ing_dim_is_const(b)) {
    return divide_by_number(a, b->constant);
  }
  ing_graph *graph = a->graph;
  const int64_t content = ing_dim_divisor(b);
  ing_dim quotient = ing_poly_exact_div(a, ing_poly_exact_div(b, ing_dim_const(graph, content)));
  if (quotient) {
    return divide_by_number(quotient, content);
  }
  if (cancel_atom(&a, &b)) {
    return ing_poly_div(a, b);
  }
  ing_dim gap = difference(b, a);
  if (gap && gap->facts.lower > 0 && ing_refine_bounds(a)->facts.lower >= 0) {
    return ing_dim_const(graph, 0);
  }
  ing_dim common = ing_dim_const(graph, ing_gcd(ing_dim_divisor(a), content));
  return ing_poly_atom(
      graph, (ing_atom){.kind = ING_ATOM_DIV, .a = ing_poly_exact_div(a, common), .b = ing_poly_exact_div(b, common)});
}

// Whether `a` is known to be the minimum or the maximum of the two.
static bool prevails(ing_atom_kind kind, ing_dim a, ing_dim b) {
  ing_dim low = kind == ING_ATOM_MIN ? a : b;
  ing_dim high = kind == ING_ATOM_MIN ? b : a;
  return (double)high->constant - (double)low->constant >= NO_LIMIT || ing_dim_at_most(low, high);
}

// min(min(x, y), b) is min(x, b) where b <= y. NULL if no such rule applies.
static ing_dim drop_inner_operand(ing_atom_kind kind, ing_dim a, ing_dim b) {
  const ing_atom *inner = ing_poly_as_atom(a);
  if (!inner || inner->kind != kind) {
    return NULL;
  }
  ing_dim x = ing_poly_addi(inner->a, a->constant);
  ing_dim y = ing_poly_addi(inner->b, a->constant);
  if (x && y && prevails(kind, b, y)) {
    return ing_poly_extreme(kind, x, b);
  }
  return x && y && prevails(kind, b, x) ? ing_poly_extreme(kind, y, b) : NULL;
}

ing_dim ing_poly_extreme(ing_atom_kind kind, ing_dim a, ing_dim b) {
  if (!a || !b) {
    return NULL;
  }
  if (prevails(kind, a, b)) {
    return a;
  }
  if (prevails(kind, b, a)) {
    return b;
  }
  if (ing_dim_is_const(a) || (!ing_dim_is_const(b) && without_constant(a)->id > without_constant(b)->id)) {
    ing_dim first = b;
    b = a;
    a = first;
  }
  ing_dim simpler = drop_inner_operand(kind, a, b);
  simpler = simpler ? simpler : drop_inner_operand(kind, b, a);
  if (simpler) {
    return simpler;
  }
  // With the first operand's constant taken out, min(s + 1, 9) and min(s, 8) + 1 are one form.
  const ing_atom atom = {
      .kind = kind, .a = without_constant(a), .b = difference(b, ing_dim_const(a->graph, a->constant))};
  return ing_poly_addi(ing_poly_atom(a->graph, atom), a->constant);
}

static ing_dim if_positive(ing_dim condition, ing_dim yes, ing_dim no) {
  if (!ing_refine_bounds(condition) || !yes || !no) {
    return NULL;
  }
  if (condition->facts.lower > 0 || yes == no) {
    return yes;
  }
  if (condition->facts.upper <= 0) {
    return no;
  }
  if (condition->facts.lower == 0 && condition->facts.upper == 1 && ing_dim_is(yes, 1) && ing_dim_is(no, 0)) {
    return condition;
  }
  const ing_atom *test = ing_poly_as_atom(condition);
  if (test && condition->constant == 0 && test->kind == ING_ATOM_SELECT && ing_dim_is(test->a, 1) &&
      ing_dim_is(test->b, 0)) {
    condition = test->condition;
  }
  // The choice between x and y by x > y is how ONNX models spell a maximum.
  if (condition == ing_poly_add_scaled(yes, no, -1)) {
    return ing_poly_extreme(ING_ATOM_MAX, yes, no);
  }
  if (condition == ing_poly_add_scaled(no, yes, -1)) {
    return ing_poly_extreme(ING_ATOM_MIN, yes, no);
  }
  return ing_poly_atom(yes->graph, (ing_atom){.kind = ING_ATOM_SELECT, .a = yes, .b = no, .condition = condition});
}

ing_dim ing_poly_less(ing_dim a, ing_dim b) {
  if (!a || !b) {
    return NULL;
  }
  if (ing_refine_bounds(a)->facts.upper < ing_refine_bounds(b)->facts.lower || a->facts.lower >= b->facts.upper) {
    return ing_dim_const(a->graph, a->facts.upper < b->facts.lower);
  }
  return if_positive(difference(b, a), ing_dim_const(a->graph, 1), ing_dim_const(a->graph, 0));
}

static ing_dim negate_truth(ing_dim truth) { return ing_poly_addi(ing_poly_muli(truth, -1), 1); }

ing_dim ing_poly_equal(ing_dim a, ing_dim b) {
  ing_dim gap = ing_poly_add_scaled(a, b, -1);
  if (gap && gap->term_count > 0 && gap->constant % term_divisor(gap) != 0) {
    return ing_dim_const(gap->graph, 0);
  }
  return ing_poly_mul(negate_truth(ing_poly_less(a, b)), negate_truth(ing_poly_less(b, a)));
}

ing_dim ing_poly_select(ing_dim condition, ing_dim yes, ing_dim no) {
  if (ing_refine_bounds(condition) && condition->facts.lower < 0) {
    return if_positive(ing_poly_equal(condition, ing_dim_const(condition->graph, 0)), no, yes);
  }
  return if_positive(condition, yes, no);
}

ing_dim ing_dim_symbol(ing_graph *graph, ing_symbol symbol) {
  if (symbol.min == symbol.max) {
    return ing_dim_const(graph, symbol.min);
  }
  symbol.min = symbol.min < -ING_UNBOUNDED ? -ING_UNBOUNDED : symbol.min;
  symbol.typical = symbol.typical < symbol.min ? symbol.min : symbol.typical;
  symbol.typical = symbol.typical > symbol.max ? symbol.max : symbol.typical;
  const int index = ING_PUSH(graph->arena, graph->symbols, symbol);
  const ing_dim_facts facts = {symbol.min, symbol.max, symbol.typical, .last_symbol = index, .cost = 1};
  ing_dim dim =
      checked(graph, ing_poly_atom(graph, (ing_atom){.kind = ING_ATOM_SYMBOL, .symbol = index, .facts = facts}));
  graph->symbols.items[index].value = dim;
  return dim;
}

ing_dim ing_dim_add(ing_dim a, ing_dim b) { return checked(a->graph, ing_poly_add_scaled(a, b, 1)); }
ing_dim ing_dim_sub(ing_dim a, ing_dim b) { return checked(a->graph, ing_poly_add_scaled(a, b, -1)); }
ing_dim ing_dim_mul(ing_dim a, ing_dim b) { return checked(a->graph, ing_poly_mul(a, b)); }
ing_dim ing_dim_div(ing_dim a, ing_dim b) { return checked(a->graph, ing_poly_div(a, b)); }
ing_dim ing_dim_mod(ing_dim a, ing_dim b) { return ing_dim_sub(a, ing_dim_mul(b, ing_dim_div(a, b))); }
ing_dim ing_dim_min(ing_dim a, ing_dim b) { return checked(a->graph, ing_poly_extreme(ING_ATOM_MIN, a, b)); }
ing_dim ing_dim_max(ing_dim a, ing_dim b) { return checked(a->graph, ing_poly_extreme(ING_ATOM_MAX, a, b)); }
ing_dim ing_dim_less(ing_dim a, ing_dim b) { return checked(a->graph, ing_poly_less(a, b)); }
ing_dim ing_dim_equal(ing_dim a, ing_dim b) { return checked(a->graph, ing_poly_equal(a, b)); }
ing_dim ing_dim_addi(ing_dim a, int64_t b) { return checked(a->graph, ing_poly_addi(a, b)); }
ing_dim ing_dim_muli(ing_dim a, int64_t b) { return checked(a->graph, ing_poly_muli(a, b)); }
ing_dim ing_dim_divi(ing_dim a, int64_t b) { return checked(a->graph, divide_by_number(a, b)); }

ing_dim ing_dim_ceil_div(ing_dim a, ing_dim b) {
  return checked(a->graph, ing_poly_muli(ing_poly_div(ing_poly_muli(a, -1), b), -1));
}

ing_dim ing_dim_select(ing_dim condition, ing_dim yes, ing_dim no) {
  return checked(condition->graph, ing_poly_select(condition, yes, no));
}

ing_dim ing_dim_product(ing_graph *graph, int count, const ing_dim *dims) {
  ing_dim product = ing_dim_const(graph, 1);
  for (int i = 0; i < count; i++) {
    if (ing_dim_is(dims[i], 0)) {
      return dims[i];
    }
    product = ing_poly_mul(product, dims[i]);
  }
  return checked(graph, product);
}

ing_dim ing_dim_exact_div(ing_dim a, ing_dim b) { return ing_refine_bounds(ing_poly_exact_div(a, b)); }

static ing_dim resolve_atom(ing_graph *graph, const ing_atom *atom) {
  if (atom->kind == ING_ATOM_SYMBOL) {
    ing_dim value = graph->symbols.items[atom->symbol].value;
    return ing_dim_symbol_index(value) == atom->symbol ? value : ing_dim_resolve(value);
  }
  ing_dim a = ing_dim_resolve(atom->a);
  ing_dim b = ing_dim_resolve(atom->b);
  if (atom->kind == ING_ATOM_SELECT) {
    return if_positive(ing_dim_resolve(atom->condition), a, b);
  }
  return atom->kind == ING_ATOM_DIV ? ing_poly_div(a, b) : ing_poly_extreme(atom->kind, a, b);
}

ing_dim ing_dim_resolve(ing_dim dim) {
  ing_graph *graph = dim->graph;
  if (!graph->has_aliases || ing_dim_is_const(dim)) {
    return dim;
  }
  ing_dim total = ing_dim_const(graph, dim->constant);
  for (int i = 0; i < dim->term_count; i++) {
    const ing_monomial *monomial = dim->terms[i].monomial;
    ing_dim product = resolve_atom(graph, monomial->atoms[0]);
    for (int j = 1; j < monomial->degree; j++) {
      product = ing_poly_mul(product, resolve_atom(graph, monomial->atoms[j]));
    }
    total = ing_poly_add_scaled(total, product, dim->terms[i].coefficient);
  }
  return checked(graph, total);
}

ing_graph *ing_dim_graph(ing_dim dim) { return dim->graph; }
bool ing_dim_is_const(ing_dim dim) { return dim->term_count == 0; }
bool ing_dim_is(ing_dim dim, int64_t value) { return dim->term_count == 0 && dim->constant == value; }
int64_t ing_dim_value(ing_dim dim) { return dim->constant; }
int ing_dim_last_symbol(ing_dim dim) { return dim->facts.last_symbol; }
int64_t ing_dim_lower(ing_dim dim) { return dim->facts.lower; }
int64_t ing_dim_upper(ing_dim dim) { return dim->facts.upper; }
int64_t ing_dim_typical(ing_dim dim) {
  const int64_t *symbols = ing_dim_graph(dim)->tuned_for;
  const int64_t typical = symbols ? ing_dim_eval(dim, symbols) : dim->facts.typical;
  // A product of many guesses may saturate, and cost models go on to add to it and multiply it.
  return typical > ING_LARGEST_TYPICAL && !ing_dim_is_const(dim) ? ING_LARGEST_TYPICAL : typical;
}
int64_t ing_dim_divisor(ing_dim dim) { return ing_gcd(term_divisor(dim), dim->constant); }

int ing_dim_symbol_index(ing_dim dim) {
  const ing_atom *atom = ing_poly_as_atom(dim);
  return atom && atom->kind == ING_ATOM_SYMBOL && dim->constant == 0 ? atom->symbol : -1;
}

int64_t ing_dim_least_choice(ing_dim dim) {
  if (ing_dim_is_const(dim)) return dim->constant;
  const ing_atom *atom = ing_poly_as_atom(dim);
  if (!atom || atom->kind != ING_ATOM_SELECT || dim->constant != 0) return ING_UNBOUNDED;
  return ing_min(ing_dim_least_choice(atom->a), ing_dim_least_choice(atom->b));
}

static void print_atom(ing_text *text, const ing_graph *graph, const ing_atom *atom) {
  static const char *const names[] = {
      [ING_ATOM_DIV] = "div", [ING_ATOM_MIN] = "min", [ING_ATOM_MAX] = "max", [ING_ATOM_SELECT] = "select"};
  if (atom->kind == ING_ATOM_SYMBOL) {
    const ing_symbol *symbol = &graph->symbols.items[atom->symbol];
    if (symbol->kind == ING_SYMBOL_GIVEN && symbol->name && *symbol->name) {
      ing_text_add(text, "%s", symbol->name);
    } else {
      ing_text_add(text, "s%d", atom->symbol);
    }
    return;
  }
  ing_text_add(text, "%s(", names[atom->kind]);
  if (atom->condition) {
    ing_dim_print(text, atom->condition);
    ing_text_add(text, " > 0, ");
  }
  ing_dim_print(text, atom->a);
  ing_text_add(text, ", ");
  ing_dim_print(text, atom->b);
  ing_text_add(text, ")");
}

void ing_dim_print(ing_text *text, ing_dim dim) {
  for (int i = 0; i < dim->term_count; i++) {
    const ing_term *term = &dim->terms[i];
    ing_text_add(text, "%s", i > 0 && term->coefficient > 0 ? "+" : "");
    if (term->coefficient == -1) {
      ing_text_add(text, "-");
    } else if (term->coefficient != 1) {
      ing_text_add(text, "%" PRId64 "*", term->coefficient);
    }
    for (int j = term->monomial->degree - 1; j >= 0; j--) {
      print_atom(text, dim->graph, term->monomial->atoms[j]);
      ing_text_add(text, "%s", j > 0 ? "*" : "");
    }
  }
  if (dim->term_count == 0 || dim->constant != 0) {
    ing_text_add(text, "%s%" PRId64, dim->term_count > 0 && dim->constant > 0 ? "+" : "", dim->constant);
  }
}
