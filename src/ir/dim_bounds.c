// The values and ranges of dimensions.
//
// Interval arithmetic treats terms as unrelated, so it cannot see that s - min(s, 512) or n * s - s is never negative.
// Refinement can: it replaces the outermost atom by what bounds it, lets terms cancel, and tries again.
#include "ir/polynomial.h"

__extension__ typedef __int128 wide;

// Wide values saturate here, far enough from the type's limits that the terms of a polynomial can be summed.
#define INFINITE ((wide)1 << 112)

enum { REFINEMENT_STEPS = 48 };

typedef struct interval {
  wide lower, upper;
} interval;

static wide smaller(wide a, wide b) { return a < b ? a : b; }
static wide larger(wide a, wide b) { return a > b ? a : b; }
static wide clamp(wide x, wide limit) { return larger(-limit, smaller(x, limit)); }

static wide multiply(wide a, wide b) {
  // The product of two 64-bit numbers always fits. Past that, an estimate decides: there is no portable test.
  const double size = (double)a * (double)b;
  if (size > (double)INFINITE || size < -(double)INFINITE) {
    return size > 0 ? INFINITE : -INFINITE;
  }
  return clamp(a * b, INFINITE);
}

static interval interval_of(const ing_dim_facts *facts) {
  return (interval){facts->lower <= -ING_UNBOUNDED ? -INFINITE : facts->lower,
                    facts->upper == ING_UNBOUNDED ? INFINITE : facts->upper};
}

static interval multiply_intervals(interval a, interval b) {
  const wide corners[] = {multiply(a.lower, b.lower), multiply(a.lower, b.upper), multiply(a.upper, b.lower),
                          multiply(a.upper, b.upper)};
  return (interval){smaller(smaller(corners[0], corners[1]), smaller(corners[2], corners[3])),
                    larger(larger(corners[0], corners[1]), larger(corners[2], corners[3]))};
}

static int64_t divide_bound(int64_t bound, int64_t divisor) {
  return bound == ING_UNBOUNDED || bound <= -ING_UNBOUNDED ? bound : ing_floor_div(bound, divisor);
}

static interval quotient_range(const ing_dim_facts *a, const ing_dim_facts *b) {
  if (b->lower < 0) {
    const wide size = larger(-(wide)a->lower, a->upper);
    return (interval){-size, size};
  }
  const int64_t least = b->lower > 1 ? b->lower : 1;
  const interval range = {a->lower < 0 ? divide_bound(a->lower, least) : ing_floor_div(a->lower, b->upper),
                          a->upper >= 0 ? divide_bound(a->upper, least) : ing_floor_div(a->upper, b->upper)};
  return b->lower == 0 ? (interval){smaller(range.lower, 0), larger(range.upper, 0)} : range;
}

static int64_t combine(ing_atom_kind kind, int64_t a, int64_t b) {
  if (kind == ING_ATOM_DIV) {
    return ing_floor_div(a, b);
  }
  return (int64_t)(kind == ING_ATOM_MIN ? smaller(a, b) : larger(a, b));
}

static void include_operand(ing_dim_facts *facts, const ing_dim_facts *operand) {
  facts->last_symbol = (int)larger(facts->last_symbol, operand->last_symbol);
  facts->depth = (int)larger(facts->depth, operand->depth);
  facts->cost += operand->cost;
}

ing_dim_facts ing_atom_facts(const ing_atom *atom) {
  const ing_dim_facts *a = &ing_refine_bounds(atom->a)->facts;
  const ing_dim_facts *b = &ing_refine_bounds(atom->b)->facts;
  ing_dim_facts facts = {.last_symbol = -1, .cost = 1};
  include_operand(&facts, a);
  include_operand(&facts, b);
  interval range = {combine(atom->kind, a->lower, b->lower), combine(atom->kind, a->upper, b->upper)};
  facts.typical = combine(atom->kind, a->typical, b->typical);
  if (atom->kind == ING_ATOM_DIV) {
    range = quotient_range(a, b);
  } else if (atom->kind == ING_ATOM_SELECT) {
    include_operand(&facts, &atom->condition->facts);
    range.lower = smaller(a->lower, b->lower);
    facts.typical = atom->condition->facts.typical > 0 ? a->typical : b->typical;
  }
  facts.lower = (int64_t)clamp(range.lower, ING_UNBOUNDED);
  facts.upper = (int64_t)clamp(range.upper, ING_UNBOUNDED);
  facts.depth++;
  return facts;
}

static int64_t saturate(wide x) { return (int64_t)larger(INT64_MIN, smaller(x, INT64_MAX)); }

ing_dim_facts ing_poly_facts(ing_dim p) {
  ing_dim_facts facts = {p->constant, p->constant, p->constant, .last_symbol = -1};
  if (p->term_count == 0) {
    return facts;
  }
  interval range = {p->constant, p->constant};
  wide typical = p->constant;
  for (int i = 0; i < p->term_count; i++) {
    const ing_term *term = &p->terms[i];
    interval product = {term->coefficient, term->coefficient};
    wide value = term->coefficient;
    for (int j = 0; j < term->monomial->degree; j++) {
      const ing_dim_facts *factor = &term->monomial->atoms[j]->facts;
      product = multiply_intervals(product, interval_of(factor));
      value = multiply(value, factor->typical);
      include_operand(&facts, factor);
    }
    // A huge bound must not cancel an infinite one.
    range.lower += smaller(product.lower, ING_UNBOUNDED);
    range.upper += larger(product.upper, -ING_UNBOUNDED);
    typical += value;
  }
  facts.lower = (int64_t)clamp(range.lower, ING_UNBOUNDED);
  facts.upper = (int64_t)clamp(range.upper, ING_UNBOUNDED);
  facts.typical = saturate(typical);
  return facts;
}

// Atoms stay wide too: division takes whole multiples out of a dividend, which can leave more than was there.
static wide eval_poly(ing_dim dim, const int64_t *symbols);

static bool is_narrow(wide x) { return x == (int64_t)x; }

static wide floor_divide(wide a, wide b) {
  if (is_narrow(a) && is_narrow(b)) {
    return ing_floor_div((int64_t)a, (int64_t)b);
  }
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static wide eval_atom(const ing_atom *atom, const int64_t *symbols) {
  if (atom->kind == ING_ATOM_SYMBOL) {
    return symbols[atom->symbol];
  }
  if (atom->kind == ING_ATOM_SELECT) {
    return eval_poly(eval_poly(atom->condition, symbols) > 0 ? atom->a : atom->b, symbols);
  }
  const wide a = eval_poly(atom->a, symbols);
  const wide b = eval_poly(atom->b, symbols);
  if (atom->kind == ING_ATOM_DIV) {
    return floor_divide(a, b);
  }
  return atom->kind == ING_ATOM_MIN ? smaller(a, b) : larger(a, b);
}

static wide eval_poly(ing_dim dim, const int64_t *symbols) {
  wide total = dim->constant;
  for (int i = 0; i < dim->term_count; i++) {
    const ing_monomial *monomial = dim->terms[i].monomial;
    wide value = dim->terms[i].coefficient;
    for (int j = 0; j < monomial->degree; j++) {
      const wide factor = eval_atom(monomial->atoms[j], symbols);
      value = is_narrow(value) && is_narrow(factor) ? clamp(value * factor, INFINITE) : multiply(value, factor);
    }
    total += value;
  }
  return total;
}

int64_t ing_dim_eval(ing_dim dim, const int64_t *symbols) { return saturate(eval_poly(dim, symbols)); }

// The atom to eliminate next: the outermost one that is not a symbol, or else a symbol that multiplies another.
static const ing_atom *choose_atom(ing_dim p) {
  const ing_atom *compound = NULL;
  const ing_atom *multiplier = NULL;
  bool has_sign[2] = {false, false};
  for (int i = 0; i < p->term_count; i++) {
    const ing_monomial *monomial = p->terms[i].monomial;
    has_sign[p->terms[i].coefficient < 0] = true;
    multiplier = monomial->degree > 1 ? monomial->atoms[0] : multiplier;
    for (int j = 0; j < monomial->degree; j++) {
      const ing_atom *atom = monomial->atoms[j];
      if (atom->kind != ING_ATOM_SYMBOL && (!compound || atom->id > compound->id)) {
        compound = atom;
      }
    }
  }
  if (p->term_count < 2) {
    return NULL;
  }
  return compound || !has_sign[0] || !has_sign[1] ? compound : multiplier;
}

static int64_t lower_bound(ing_dim p, int *steps);

static int64_t lower_bound_at(ing_dim factor, ing_dim value, ing_dim rest, int *steps) {
  return lower_bound(ing_poly_add_scaled(rest, ing_poly_mul(factor, value), 1), steps);
}

// Of factor * (a / b) + rest, given that b * (a / b) lies in a - b + 1 .. a.
static int64_t lower_bound_of_quotient(ing_dim factor, int sign, const ing_atom *atom, ing_dim rest, int *steps) {
  ing_dim multiple = sign > 0 ? ing_poly_addi(ing_poly_add_scaled(atom->a, atom->b, -1), 1) : atom->a;
  if (!ing_dim_is_const(atom->b)) {
    return lower_bound_at(ing_poly_exact_div(factor, atom->b), multiple, rest, steps);
  }
  const int64_t divisor = atom->b->constant;
  const int64_t scaled = lower_bound_at(factor, multiple, ing_poly_muli(rest, divisor), steps);
  return scaled <= -ING_UNBOUNDED ? scaled : -ing_floor_div(-scaled, divisor);
}

// 1 if p is never negative, -1 if it is never positive, else 0.
static int sign_of(ing_dim p, int *steps) {
  if (p->facts.upper <= 0) {
    return -1;
  }
  return lower_bound(p, steps) >= 0;
}

static int64_t lower_bound(ing_dim p, int *steps) {
  if (!p) {
    return -ING_UNBOUNDED;
  }
  const ing_atom *atom = choose_atom(p);
  ing_dim factor = NULL;
  ing_dim rest = NULL;
  if (!atom || p->refined || --*steps < 0 || !ing_poly_split(p, atom, &factor, &rest)) {
    return p->facts.lower;
  }
  const int sign = sign_of(factor, steps);
  int64_t bound = -ING_UNBOUNDED;
  if (atom->kind == ING_ATOM_SYMBOL) {
    const int64_t end = sign > 0 ? atom->facts.lower : atom->facts.upper;
    if (sign != 0 && end > -ING_UNBOUNDED && end < ING_UNBOUNDED) {
      bound = lower_bound_at(factor, ing_dim_const(p->graph, end), rest, steps);
    }
  } else if (atom->kind == ING_ATOM_DIV) {
    if (sign != 0 && atom->b->facts.lower > 0) {
      bound = lower_bound_of_quotient(factor, sign, atom, rest, steps);
    }
  } else {
    // The atom is one of its two operands; and where it is the one that makes p larger, either bound holds.
    const bool takes_larger = (atom->kind == ING_ATOM_MAX && sign > 0) || (atom->kind == ING_ATOM_MIN && sign < 0);
    const int64_t with_a = lower_bound_at(factor, atom->a, rest, steps);
    const int64_t with_b = lower_bound_at(factor, atom->b, rest, steps);
    bound = combine(takes_larger ? ING_ATOM_MAX : ING_ATOM_MIN, with_a, with_b);
  }
  return (int64_t)larger(bound, p->facts.lower);
}

ing_dim ing_refine_bounds(ing_dim p) {
  if (!p || p->refined) {
    return p;
  }
  struct ing_dim_node *node = (struct ing_dim_node *)p;
  if (choose_atom(p)) {
    int steps[2] = {REFINEMENT_STEPS, REFINEMENT_STEPS};
    node->facts.lower = lower_bound(p, &steps[0]);
    node->facts.upper = (int64_t)smaller(p->facts.upper, -(wide)lower_bound(ing_poly_muli(p, -1), &steps[1]));
  }
  node->refined = true;
  return p;
}
