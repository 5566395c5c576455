// Interned polynomials over atoms, and their ring operations.
#include "ir/polynomial.h"

#include <stdlib.h>
#include <string.h>

// The first word of a key in graph->interned_dims.
enum { KEY_ATOM, KEY_MONOMIAL, KEY_POLYNOMIAL };

typedef struct atom_list {
  int degree;
  const ing_atom *atoms[ING_MAX_DEGREE];
} atom_list;

// A polynomial being summed. Its terms are always in order.
typedef struct sum {
  ing_graph *graph;
  bool failed;
  int64_t constant;
  int count;
  ing_term terms[ING_MAX_TERMS];
} sum;

int64_t ing_floor_div(int64_t a, int64_t b) {
  if (b == 0) {
    return 0;
  }
  if (b == -1) {
    return a == INT64_MIN ? INT64_MAX : -a;
  }
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static int next_id(const ing_graph *graph) { return (int)graph->interned_dims.count; }

// NULL stands for the monomial 1.
static const ing_monomial *intern_monomial(ing_graph *graph, const atom_list *list) {
  if (list->degree == 0) {
    return NULL;
  }
  int64_t key[ING_MAX_DEGREE + 1] = {KEY_MONOMIAL};
  for (int i = 0; i < list->degree; i++) {
    key[i + 1] = list->atoms[i]->id;
  }
  void **slot = ing_table_slot(&graph->interned_dims, key, (list->degree + 1) * sizeof(key[0]));
  if (!*slot) {
    const size_t atom_bytes = list->degree * sizeof(const ing_atom *);
    ing_monomial *monomial = ing_arena_alloc(graph->arena, 1, sizeof(ing_monomial) + atom_bytes);
    monomial->id = next_id(graph);
    monomial->degree = list->degree;
    memcpy(monomial->atoms, list->atoms, atom_bytes);
    *slot = monomial;
  }
  return *slot;
}

static int degree_of(const ing_monomial *monomial) { return monomial ? monomial->degree : 0; }

static bool multiply_monomials(const ing_monomial *a, const ing_monomial *b, atom_list *out) {
  out->degree = degree_of(a) + degree_of(b);
  if (out->degree > ING_MAX_DEGREE) {
    return false;
  }
  for (int i = 0, j = 0; i + j < out->degree;) {
    const bool from_a = j == degree_of(b) || (i < degree_of(a) && a->atoms[i]->id > b->atoms[j]->id);
    const int at = i + j;
    out->atoms[at] = from_a ? a->atoms[i++] : b->atoms[j++];
  }
  return true;
}

static bool divide_monomial(const ing_monomial *a, int count, const ing_atom *const *atoms, atom_list *out) {
  int matched = 0;
  out->degree = 0;
  for (int i = 0; i < degree_of(a); i++) {
    if (matched < count && a->atoms[i] == atoms[matched]) {
      matched++;
    } else {
      out->atoms[out->degree++] = a->atoms[i];
    }
  }
  return matched == count;
}

static void start_sum(sum *s, ing_graph *graph) {
  s->graph = graph;
  s->failed = false;
  s->constant = 0;
  s->count = 0;
}

// Adds a * b * monomial.
static void add_term(sum *s, int64_t a, int64_t b, const ing_monomial *monomial) {
  int64_t coefficient = 0;
  s->failed |= __builtin_mul_overflow(a, b, &coefficient);
  if (!monomial) {
    s->failed |= __builtin_add_overflow(s->constant, coefficient, &s->constant);
    return;
  }
  int at = s->count;
  while (at > 0 && s->terms[at - 1].monomial->id > monomial->id) {
    at--;
  }
  if (at > 0 && s->terms[at - 1].monomial == monomial) {
    s->failed |= __builtin_add_overflow(s->terms[at - 1].coefficient, coefficient, &s->terms[at - 1].coefficient);
  } else if (s->count == ING_MAX_TERMS) {
    s->failed = true;
  } else {
    memmove(&s->terms[at + 1], &s->terms[at], (s->count - at) * sizeof(ing_term));
    s->terms[at] = (ing_term){coefficient, monomial};
    s->count++;
  }
}

static ing_dim finish_sum(sum *s) {
  if (s->failed) {
    return NULL;
  }
  int64_t key[2 * ING_MAX_TERMS + 2];
  key[0] = KEY_POLYNOMIAL;
  key[1] = s->constant;
  int count = 0;
  for (int i = 0; i < s->count; i++) {
    if (s->terms[i].coefficient != 0) {
      key[2 * count + 2] = s->terms[i].coefficient;
      key[2 * count + 3] = s->terms[i].monomial->id;
      s->terms[count++] = s->terms[i];
    }
  }
  void **slot = ing_table_slot(&s->graph->interned_dims, key, (2 * count + 2) * sizeof(key[0]));
  if (!*slot) {
    struct ing_dim_node *p = ing_arena_alloc(s->graph->arena, 1, sizeof(*p) + count * sizeof(ing_term));
    p->graph = s->graph;
    p->id = next_id(s->graph);
    p->constant = s->constant;
    p->term_count = count;
    memcpy(p->terms, s->terms, count * sizeof(ing_term));
    p->facts = ing_poly_facts(p);
    *slot = p;
  }
  ing_dim p = *slot;
  return p->facts.cost <= ING_MAX_COST && p->facts.depth <= ING_MAX_DEPTH ? p : NULL;
}

static ing_dim single_term(ing_graph *graph, int64_t coefficient, const ing_monomial *monomial) {
  sum s;
  start_sum(&s, graph);
  add_term(&s, coefficient, 1, monomial);
  return finish_sum(&s);
}

// Counts the constant as the last term.
static ing_term term_at(ing_dim p, int index) {
  return index < p->term_count ? p->terms[index] : (ing_term){p->constant, NULL};
}

ing_dim ing_dim_const(ing_graph *graph, int64_t value) { return single_term(graph, value, NULL); }

ing_dim ing_poly_atom(ing_graph *graph, ing_atom atom) {
  const bool is_symbol = atom.kind == ING_ATOM_SYMBOL;
  if (!is_symbol && (!atom.a || !atom.b)) {
    return NULL;
  }
  const int64_t key[] = {KEY_ATOM, atom.kind, is_symbol ? atom.symbol : atom.a->id, is_symbol ? 0 : atom.b->id,
                         atom.condition ? atom.condition->id : 0};
  if (!is_symbol) {
    atom.facts = ing_atom_facts(&atom);
  }
  if (atom.facts.lower == atom.facts.upper) {
    return ing_dim_const(graph, atom.facts.lower);
  }
  void **slot = ing_table_slot(&graph->interned_dims, key, sizeof(key));
  if (!*slot) {
    atom.id = next_id(graph);
    *slot = ing_arena_copy(graph->arena, &atom, 1, sizeof(atom));
  }
  return single_term(graph, 1, intern_monomial(graph, &(atom_list){1, {*slot}}));
}

const ing_atom *ing_poly_as_atom(ing_dim p) {
  const bool is_atom = p->term_count == 1 && p->terms[0].coefficient == 1 && p->terms[0].monomial->degree == 1;
  return is_atom ? p->terms[0].monomial->atoms[0] : NULL;
}

ing_dim ing_poly_add_scaled(ing_dim a, ing_dim b, int64_t scale) {
  if (!a || !b) {
    return NULL;
  }
  sum s;
  start_sum(&s, a->graph);
  for (int i = 0; i <= a->term_count; i++) {
    add_term(&s, term_at(a, i).coefficient, 1, term_at(a, i).monomial);
  }
  for (int i = 0; i <= b->term_count; i++) {
    add_term(&s, term_at(b, i).coefficient, scale, term_at(b, i).monomial);
  }
  return finish_sum(&s);
}

ing_dim ing_poly_addi(ing_dim a, int64_t b) {
  return a && b ? ing_poly_add_scaled(a, ing_dim_const(a->graph, b), 1) : a;
}

ing_dim ing_poly_muli(ing_dim a, int64_t b) {
  return a && b != 1 ? ing_poly_add_scaled(ing_dim_const(a->graph, 0), a, b) : a;
}

ing_dim ing_poly_mul(ing_dim a, ing_dim b) {
  if (!a || !b) {
    return NULL;
  }
  sum s;
  start_sum(&s, a->graph);
  for (int i = 0; i <= a->term_count; i++) {
    for (int j = 0; j <= b->term_count && !s.failed; j++) {
      const ing_term x = term_at(a, i);
      const ing_term y = term_at(b, j);
      atom_list product;
      if (x.coefficient == 0 || y.coefficient == 0) {
        continue;
      }
      if (!multiply_monomials(x.monomial, y.monomial, &product)) {
        return NULL;
      }
      add_term(&s, x.coefficient, y.coefficient, intern_monomial(a->graph, &product));
    }
  }
  return finish_sum(&s);
}

// The graded lexicographic order, which multiplication preserves.
static bool comes_after(const ing_monomial *a, const ing_monomial *b) {
  if (degree_of(a) != degree_of(b)) {
    return degree_of(a) > degree_of(b);
  }
  for (int i = 0; i < degree_of(a); i++) {
    if (a->atoms[i] != b->atoms[i]) {
      return a->atoms[i]->id > b->atoms[i]->id;
    }
  }
  return false;
}

static ing_term leading_term(ing_dim p) {
  ing_term leader = {p->constant, NULL};
  for (int i = 0; i < p->term_count; i++) {
    if (comes_after(p->terms[i].monomial, leader.monomial)) {
      leader = p->terms[i];
    }
  }
  return leader;
}

ing_dim ing_poly_exact_div(ing_dim a, ing_dim b) {
  if (!a || !b || ing_dim_is(b, 0)) {
    return NULL;
  }
  const ing_term divisor = leading_term(b);
  ing_dim quotient = ing_dim_const(a->graph, 0);
  while (a && quotient && !ing_dim_is(a, 0)) {
    const ing_term leader = leading_term(a);
    atom_list atoms;
    if (leader.coefficient == INT64_MIN || leader.coefficient % divisor.coefficient != 0 ||
        !divide_monomial(leader.monomial, degree_of(divisor.monomial),
                         divisor.monomial ? divisor.monomial->atoms : NULL, &atoms)) {
      return NULL;
    }
    ing_dim step = single_term(a->graph, leader.coefficient / divisor.coefficient, intern_monomial(a->graph, &atoms));
    quotient = ing_poly_add_scaled(quotient, step, 1);
    a = ing_poly_add_scaled(a, ing_poly_mul(step, b), -1);
  }
  return a ? quotient : NULL;
}

ing_dim ing_poly_multiples(ing_dim p, int64_t divisor) {
  sum s;
  start_sum(&s, p->graph);
  for (int i = 0; i < p->term_count; i++) {
    if (p->terms[i].coefficient % divisor == 0) {
      add_term(&s, p->terms[i].coefficient / divisor, 1, p->terms[i].monomial);
    }
  }
  return finish_sum(&s);
}

bool ing_poly_split(ing_dim p, const ing_atom *atom, ing_dim *out_factor, ing_dim *out_rest) {
  for (int with_atom = 0; with_atom < 2; with_atom++) {
    sum s;
    start_sum(&s, p->graph);
    for (int i = 0; i <= p->term_count; i++) {
      const ing_term term = term_at(p, i);
      atom_list others;
      if (divide_monomial(term.monomial, 1, &atom, &others) == with_atom) {
        add_term(&s, term.coefficient, 1, intern_monomial(p->graph, &others));
      }
    }
    *(with_atom ? out_factor : out_rest) = finish_sum(&s);
  }
  return *out_factor && *out_rest;
}
