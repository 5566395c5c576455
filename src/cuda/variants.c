// Tunes the variants of a plan across a range of shapes, and picks one for a run.
#include "cuda/variants.h"

#include <math.h>

#include "base/integers.h"
#include "ir/eval.h"

enum { MOST_EACH_WAY = 3, LEAST_RATIO = 3, MOST_DOUBLINGS = 12, OTHER_EFFORT = 2, LIKELY_BATCH = 16 };

// With no profile, sizes go up in larger steps, until a tensor is large enough that the best kernels stay the same.
enum { UNBOUNDED_RATIO = 8, FILLING_SIZE = 1 << 22 };

// The size of the largest buffer that varies with the inputs' shapes, or NULL.
static ing_dim find_size(const ing_schedule *schedule) {
  ing_dim largest = NULL;
  for (int i = 0; schedule->segments.count > 0 && i < schedule->buffers.count; i++) {
    const ing_dim count = schedule->buffers.items[i].count;
    if (!ing_dim_is_const(count) && ing_dim_last_symbol(count) < schedule->segments.items[0].symbol_count &&
        (!largest || ing_dim_typical(count) > ing_dim_typical(largest))) {
      largest = count;
    }
  }
  return largest;
}

// The typical shapes with each bounded axis doubled or halved, within its range, and the unbounded ones multiplied by
// `growth`; NULL if the model refuses them.
static int64_t *scaled_symbols(const ing_graph *graph, int doublings, int64_t growth) {
  int64_t *values = ING_NEW(graph->arena, int64_t, graph->symbols.count);
  for (int i = 0; i < graph->symbols.count; i++) {
    const ing_symbol *symbol = &graph->symbols.items[i];
    values[i] = symbol->typical;
    if (symbol->kind == ING_SYMBOL_GIVEN && symbol->max < INT32_MAX && symbol->typical > 0) {
      const double scaled = ceil(ldexp((double)symbol->typical, doublings));
      values[i] = (int64_t)fmin(fmax(scaled, (double)symbol->min), (double)symbol->max);
    } else if (symbol->kind == ING_SYMBOL_GIVEN && symbol->typical == 1 && doublings > 0) {
      values[i] = LIKELY_BATCH;  // with no profile, an axis that is typically 1 is a batch
    } else if (symbol->kind == ING_SYMBOL_GIVEN && !symbol->is_data) {
      values[i] = ing_min(ing_min(symbol->typical, INT32_MAX) * growth, symbol->max);
    }
  }
  const ing_status status = ing_resolve_symbols(graph, 0, graph->symbols.count, values);
  ing_status_free(status);
  return status ? NULL : values;
}

static void add_variants(const ing_offer *base, ing_modules *modules, ing_module *stamp, int direction,
                         ing_variants *variants) {
  ing_graph *graph = base->schedule->graph;
  const ing_plan_list typical = variants->list.items[0].plans;
  double previous = variants->list.items[0].size;
  int64_t growth = 1;
  for (int doublings = 1, count = 0; doublings <= MOST_DOUBLINGS && count < MOST_EACH_WAY; doublings++) {
    if (direction > 0 && doublings > 1 && previous < FILLING_SIZE) growth *= 2;
    const int64_t *symbols = scaled_symbols(graph, direction * doublings, growth);
    const double size = symbols ? fmax(1, (double)ing_dim_eval(variants->size, symbols)) : previous;
    const bool is_bounded = ing_dim_upper(variants->size) < ING_UNBOUNDED;
    if (fmax(size / previous, previous / size) < (is_bounded ? LEAST_RATIO : UNBOUNDED_RATIO)) continue;
    graph->tuned_for = symbols;
    const ing_variant variant = {size, ing_choose_plans(base, modules, stamp, &typical)};
    graph->tuned_for = NULL;
    ING_PUSH(base->arena, variants->list, variant);
    previous = size;
    count++;
  }
}

ing_variants ing_tune_variants(const ing_offer *base, ing_modules *modules, ing_module *stamp) {
  ing_variants variants = {.size = find_size(base->schedule)};
  const ing_variant typical = {variants.size ? fmax(1, (double)ing_dim_typical(variants.size)) : 1,
                               ing_choose_plans(base, modules, stamp, NULL)};
  ING_PUSH(base->arena, variants.list, typical);
  if (variants.size && base->options->effort > 0) {
    ing_compile_options *options = ing_arena_copy(base->arena, base->options, 1, sizeof *options);
    options->effort -= options->effort > OTHER_EFFORT;
    options->started = options->is_one_of_stages ? options->started : 0;  // else each size has time of its own
    ing_offer other = *base;
    other.options = options;
    add_variants(&other, modules, stamp, -1, &variants);
    add_variants(&other, modules, stamp, 1, &variants);
  }
  return variants;
}

const ing_plan_list *ing_nearest_variant(const ing_variants *variants, const int64_t *symbols) {
  const ing_variant *nearest = variants->list.items;
  const double size = variants->size ? fmax(1, (double)ing_dim_eval(variants->size, symbols)) : 1;
  for (const ing_variant *other = nearest + 1; other < variants->list.items + variants->list.count; other++) {
    if (fabs(log(other->size / size)) < fabs(log(nearest->size / size))) nearest = other;
  }
  return &nearest->plans;
}
