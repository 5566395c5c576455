// Symbolic dimensions: integer polynomials over symbols and over floor divisions, minima and maxima of dimensions.
//
// Dimensions are interned in a canonical form, so those that are provably equal compare equal as pointers. Every
// operation simplifies by the symbols' ranges. A constant that overflows raises ING_LIMIT.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/text.h"

#define ING_MAX_RANK 12
#define ING_UNBOUNDED INT64_MAX  // as a bound of a range; -ING_UNBOUNDED is the lower one

typedef struct ing_graph ing_graph;
typedef const struct ing_dim_node *ing_dim;

typedef enum ing_symbol_kind {
  ING_SYMBOL_GIVEN,     // supplied for each run: an axis of an input
  ING_SYMBOL_COMPUTED,  // a scalar expression over earlier symbols that no polynomial states, worked out on the host
  ING_SYMBOL_READ,      // read from a tensor during the run, by an ING_SIZE node
  ING_SYMBOL_SEED,      // differs for each run; random operators draw on it
} ing_symbol_kind;

typedef struct ing_symbol {
  ing_symbol_kind kind;
  const char *name;
  int64_t min, max;
  int64_t typical;              // the value to tune for
  const struct ing_expr *expr;  // ING_SYMBOL_COMPUTED
  ing_dim value;                // set by the graph: the symbol itself, or what a guard has made it equal to
  bool is_data;                 // it may be any element of a tensor, and need not be the size of anything
} ing_symbol;

ing_dim ing_dim_const(ing_graph *graph, int64_t value);
ing_dim ing_dim_symbol(ing_graph *graph, ing_symbol symbol);  // a constant if min == max; else appends the symbol

ing_dim ing_dim_add(ing_dim a, ing_dim b);
ing_dim ing_dim_sub(ing_dim a, ing_dim b);
ing_dim ing_dim_mul(ing_dim a, ing_dim b);
ing_dim ing_dim_div(ing_dim a, ing_dim b);  // rounds down; cancels common factors; x / 0 is 0
ing_dim ing_dim_ceil_div(ing_dim a, ing_dim b);
ing_dim ing_dim_mod(ing_dim a, ing_dim b);  // a - b * (a / b)
ing_dim ing_dim_min(ing_dim a, ing_dim b);
ing_dim ing_dim_max(ing_dim a, ing_dim b);
ing_dim ing_dim_less(ing_dim a, ing_dim b);   // 1 or 0
ing_dim ing_dim_equal(ing_dim a, ing_dim b);  // 1 or 0
ing_dim ing_dim_select(ing_dim condition, ing_dim yes, ing_dim no);
ing_dim ing_dim_addi(ing_dim a, int64_t b);
ing_dim ing_dim_muli(ing_dim a, int64_t b);
ing_dim ing_dim_divi(ing_dim a, int64_t b);
ing_dim ing_dim_product(ing_graph *graph, int count, const ing_dim *dims);
ing_dim ing_dim_exact_div(ing_dim a, ing_dim b);  // NULL unless b provably divides a
// The same value wherever the guards hold, with one symbol standing for all that they make equal.
ing_dim ing_dim_resolve(ing_dim dim);
bool ing_dim_at_most(ing_dim a, ing_dim b);  // whether a <= b can be proved

ing_graph *ing_dim_graph(ing_dim dim);
bool ing_dim_is_const(ing_dim dim);
bool ing_dim_is(ing_dim dim, int64_t value);
int64_t ing_dim_value(ing_dim dim);         // of a constant
int ing_dim_symbol_index(ing_dim dim);      // -1 unless the dimension is one bare symbol
int ing_dim_last_symbol(ing_dim dim);       // the highest index among the symbols it uses, or -1
int64_t ing_dim_least_choice(ing_dim dim);  // among the constants that a selection picks from; else ING_UNBOUNDED
int64_t ing_dim_lower(ing_dim dim);
int64_t ing_dim_upper(ing_dim dim);
int64_t ing_dim_divisor(ing_dim dim);  // a number known to divide it; 0 for the constant 0
#define ING_LARGEST_TYPICAL (INT64_C(1) << 44)
int64_t ing_dim_typical(ing_dim dim);  // its value when every symbol is typical, up to that bound

// `symbols` is indexed like graph->symbols. Saturates instead of overflowing. Allocates nothing, from any thread.
int64_t ing_dim_eval(ing_dim dim, const int64_t *symbols);
void ing_dim_print(ing_text *text, ing_dim dim);  // for people: it holds the model's names for symbols
