// The representation of dimensions, for the files of this folder.
//
// The functions here give NULL where a coefficient overflows or a polynomial grows too large, and pass NULL through,
// so that a proof or an optional simplification can give up instead of failing the build.
#pragma once

#include "ir/graph.h"

#define ING_MAX_TERMS 512
#define ING_MAX_DEGREE 32
// Evaluation recurses through atoms and shares nothing, so both its depth and its work are bounded.
#define ING_MAX_DEPTH 200
#define ING_MAX_COST (1 << 20)

typedef enum ing_atom_kind {
  ING_ATOM_SYMBOL,
  ING_ATOM_DIV,
  ING_ATOM_MIN,
  ING_ATOM_MAX,
  ING_ATOM_SELECT,  // condition > 0 ? a : b
} ing_atom_kind;

// What is known of an atom or a polynomial.
typedef struct ing_dim_facts {
  int64_t lower, upper, typical;
  int last_symbol;
  int depth;     // of the nesting of atoms
  int64_t cost;  // of evaluating it, in atoms visited
} ing_dim_facts;

// A variable of a polynomial.
typedef struct ing_atom {
  int id;  // higher than that of any atom inside it
  ing_atom_kind kind;
  int symbol;
  ing_dim a, b, condition;
  ing_dim_facts facts;
} ing_atom;

typedef struct ing_monomial {
  int id, degree;
  const ing_atom *atoms[];  // by falling id, with repeats
} ing_monomial;

typedef struct ing_term {
  int64_t coefficient;
  const ing_monomial *monomial;
} ing_term;

struct ing_dim_node {
  ing_graph *graph;
  int id;
  bool refined;  // its bounds are the best that ing_refine_bounds finds
  ing_dim_facts facts;
  int64_t constant;
  int term_count;
  ing_term terms[];  // by rising monomial id; none has degree 0 or coefficient 0
};

ing_dim ing_poly_atom(ing_graph *graph, ing_atom atom);  // fills in the id, and the facts of all but a symbol
const ing_atom *ing_poly_as_atom(ing_dim p);             // the atom that p is, apart from its constant; or NULL
ing_dim ing_poly_add_scaled(ing_dim a, ing_dim b, int64_t scale);  // a + scale * b
ing_dim ing_poly_addi(ing_dim a, int64_t b);
ing_dim ing_poly_muli(ing_dim a, int64_t b);
ing_dim ing_poly_mul(ing_dim a, ing_dim b);
ing_dim ing_poly_exact_div(ing_dim a, ing_dim b);  // NULL unless b divides a as a polynomial
// The terms whose coefficients `divisor` divides, over it. The constant is left out.
ing_dim ing_poly_multiples(ing_dim p, int64_t divisor);
// Writes p as factor * atom + rest, with no `atom` in `rest`.
bool ing_poly_split(ing_dim p, const ing_atom *atom, ing_dim *out_factor, ing_dim *out_rest);

int64_t ing_floor_div(int64_t a, int64_t b);  // x / 0 is 0

// dim_bounds.c
ing_dim_facts ing_atom_facts(const ing_atom *atom);
ing_dim_facts ing_poly_facts(ing_dim p);  // by interval arithmetic, term by term
ing_dim ing_refine_bounds(ing_dim p);     // returns p

// dim.c: like ing_dim_div and the rest.
ing_dim ing_poly_div(ing_dim a, ing_dim b);
ing_dim ing_poly_extreme(ing_atom_kind kind, ing_dim a, ing_dim b);
ing_dim ing_poly_less(ing_dim a, ing_dim b);
ing_dim ing_poly_equal(ing_dim a, ing_dim b);
ing_dim ing_poly_select(ing_dim condition, ing_dim yes, ing_dim no);
