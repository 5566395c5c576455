// Multiplies quantised operands as the bytes that they are.
//
//   (x - zx) sx * (w - zw) sw  =>  (x * w' - zx * sum(w - zw) - zw' * sum(x)) sx sw,  with w' = w - zw + zw' in int8
//
// x has one scale and zero point, and w is constant with one for each output channel. zw' is 0 wherever w - zw fits in
// int8; where it does not, a convolution is left as it is. Float8 operands have no zero points, and float32 sums.
#include <math.h>

#include "passes/quantized.h"

// Of a sum of products that cannot overflow int32, where one factor fits in int8 and the other is a byte less its zero
// point. Where both are the latter, it is half of this.
enum { MAX_DEPTH = 1 << 16 };

typedef struct operand {
  ing_node *bytes;
  ing_node *zero, *scale;  // of the operand's rank, and extent 1 along the axes that they repeat; the scale may be NULL
} operand;

typedef struct repeats {
  const ing_node *map;
  uint32_t axes;
} repeats;

static const ing_expr *keep_repeats(void *state, const ing_expr *x) {
  repeats *found = state;
  if (x->op == ING_X_ARG) found->axes &= ing_repeated_axes(found->map->inputs[x->slot]);
  return x;
}

// Also follows repeats through a view, and through a reshape that merges the last axes, as of a patch's weights.
static uint32_t find_repeats(const ing_node *node, int depth) {
  uint32_t axes = ing_repeated_axes(node);
  if (depth == 0 || !ing_is_alias(node)) return axes;
  const ing_shape *source = &node->inputs[0]->shape;
  const uint32_t inner = find_repeats(node->inputs[0], depth - 1);
  if (node->prim == ING_RESHAPE) {
    const bool merges = node->shape.rank == 2 && source->rank > 2 && node->shape.dims[0] == source->dims[0];
    return merges && (inner | 1) == (1U << source->rank) - 1 ? axes | 2 : axes;
  }
  for (int k = 0; k < node->shape.rank; k++) {
    bool is_same = true;
    for (int a = 0; a < source->rank; a++)
      is_same &= (inner >> a & 1) || ing_dim_is(node->view.steps[k * source->rank + a], 0);
    axes |= (uint32_t)is_same << k;
  }
  return axes;
}

// A part of the expression of the map behind `alias`, as `alias` sees it. NULL unless it repeats along `axes`.
static ing_node *parameter(ing_node *alias, const ing_expr *part, uint32_t axes) {
  const ing_node *map = ing_skip_aliases(alias);
  repeats found = {map, (1U << map->shape.rank) - 1};
  ing_x_rewrite(part, keep_repeats, &found);
  ing_node **inputs = ING_NEW(map->graph->arena, ing_node *, map->input_count);
  // Slicing the codes too would read them, which a load can otherwise do without.
  const ing_expr_list parts = ing_x_flatten(map->graph->arena, 1, &part);
  for (int i = 0; i < parts.count; i++) {
    const ing_expr *x = parts.items[i];
    if (x->op == ING_X_ARG || x->op == ING_X_LOAD) inputs[x->slot] = ing_first_along(map->inputs[x->slot], found.axes);
  }
  ing_shape shape = map->shape;
  for (int k = 0; k < shape.rank; k++)
    shape.dims[k] = found.axes >> k & 1 ? ing_dim_const(map->graph, 1) : shape.dims[k];
  ing_node *small = ing_map(part->dtype, &shape, part, map->input_count, inputs);
  if (found.axes == (1U << map->shape.rank) - 1) {
    return ing_unsqueeze(ing_squeeze(small, found.axes), (1U << alias->shape.rank) - 1);
  }
  ing_node *seen = ing_with_source(alias, ing_broadcast(small, &map->shape));
  return axes & ~find_repeats(seen, 2) ? NULL : ing_first_along(seen, axes);
}

static bool match_operand(ing_node *node, uint32_t shared_axes, operand *out) {
  if (ing_is_byte(node->dtype)) {
    *out = (operand){node, ing_unsqueeze(ing_number(node->graph, ING_I32, 0), (1U << node->shape.rank) - 1), NULL};
    return true;
  }
  const ing_node *map = ing_skip_aliases(node);
  ing_dequantizer d;
  if (!ing_match_dequantizer(map, &d)) return false;
  *out = (operand){ing_with_source(node, map->inputs[d.slot]), parameter(node, d.zero, shared_axes),
                   d.scale ? parameter(node, d.scale, shared_axes) : NULL};
  return out->zero && (out->scale || !d.scale);
}

static bool is_zero(const ing_node *node) { return ing_uniform_value(node) && ing_x_is(ing_uniform_value(node), 0); }
static ing_node *minus(ing_node *a, ing_node *b) { return ing_binary(ING_X_SUB, ing_cast(a, ING_I32), b); }

static bool fits_int8(ing_node *values) {
  const ing_expr *x = ing_x_arg(values->graph, 0, ING_I32);
  const ing_expr *fits = ing_x_eq(ing_x_cast(x, ING_I8), x);
  const ing_node *all = ing_reduce(ING_REDUCE_MIN, ing_map(ING_BOOL, &values->shape, fits, 1, &values), UINT32_MAX);
  return all->elements && ing_x_is(all->elements[0], 1);
}

// A convolution pads with 0, but the padding stands for x's zero point.
static ing_node *convolve(const ing_pass_options *options, const ing_node *conv, const operand *x, ing_node *weights) {
  ing_window window = *conv->window;
  ing_node *image = x->bytes;
  const ing_expr *padding = ing_uniform_value(x->zero);
  if (options->pads_with_zero_point && padding && padding->op == ING_X_CONST && ing_is_byte(image->dtype) &&
      ing_x_cast(padding, image->dtype) == padding) {
    window.pad_value = (int32_t)padding->constant.i;
  } else if (!is_zero(x->zero)) {
    ing_dim zero = ing_dim_const(conv->graph, 0);
    ing_dim before[ING_MAX_RANK] = {zero, zero};
    ing_dim after[ING_MAX_RANK] = {zero, zero};
    for (int i = 0; i < window.rank; i++) {
      ing_dim last_start = ing_dim_muli(ing_dim_addi(conv->shape.dims[i + 2], -1), window.strides[i]);
      ing_dim end = ing_dim_addi(last_start, (window.kernel[i] - 1) * window.dilations[i] + 1);
      before[i + 2] = window.pad_before[i];
      after[i + 2] = ing_dim_max(ing_dim_sub(end, ing_dim_add(before[i + 2], image->shape.dims[i + 2])), zero);
      window.pad_before[i] = zero;
    }
    image = ing_pad(image, x->zero, before, after);
  }
  return ing_conv(image, weights, &window, conv->groups, &conv->shape.dims[2]);
}

// Moves values for the output channels from where the weights have that axis to where the result has it.
static ing_node *by_channel(const ing_node *node, ing_node *values) {
  return node->prim == ING_CONV ? ing_move_axis(values, 0, 1) : values;
}

static int64_t depth_of(const ing_node *weights, uint32_t depth_axes) {
  int64_t depth = 1;
  for (int k = 0; k < weights->shape.rank; k++)
    depth *= depth_axes >> k & 1 ? ing_dim_value(weights->shape.dims[k]) : 1;
  return depth;
}

static ing_node *multiply(const ing_pass_options *options, const ing_node *node, const operand *x, const operand *w,
                          uint32_t depth_axes) {
  if (x->bytes->dtype == ING_F8E4M3)
    return node->prim == ING_CONV ? convolve(options, node, x, w->bytes) : ing_matmul(x->bytes, w->bytes);
  ing_node *centered = minus(w->bytes, w->zero);
  const bool is_plain = w->bytes->dtype == ING_I8 && is_zero(w->zero);
  const bool fits = is_plain || fits_int8(centered);
  if (!fits && node->prim == ING_CONV) return NULL;
  if (depth_of(w->bytes, depth_axes) > (fits ? MAX_DEPTH : MAX_DEPTH / 2)) return NULL;
  ing_node *offset = fits ? w->zero : ing_number(node->graph, ING_I32, w->bytes->dtype == ING_U8 ? 128 : 0);
  ing_node *weights = is_plain ? w->bytes : ing_cast(minus(w->bytes, offset), ING_I8);
  ing_node *sum = node->prim == ING_CONV ? convolve(options, node, x, weights) : ing_matmul(x->bytes, weights);
  if (!is_zero(x->zero)) {
    ing_node *totals = by_channel(node, ing_reduce(ING_REDUCE_SUM, centered, depth_axes));
    sum = minus(sum, ing_binary(ING_X_MUL, totals, x->zero));
  }
  if (fits) return sum;
  ing_node *totals = ing_reduce(ING_REDUCE_SUM, ing_cast(x->bytes, ING_I32), 1U << (node->shape.rank - 1));
  return minus(sum, ing_binary(ING_X_MUL, totals, minus(w->zero, offset)));
}

static bool can_multiply(const ing_pass_options *options, const operand *x, const operand *w) {
  if (w->bytes->dtype == ING_F8E4M3) return options->multiplies_fp8 && x->bytes->dtype == ING_F8E4M3;
  return ing_is_byte(x->bytes->dtype);
}

// The map behind `alias` less its zero point, in 16 bits, if it dequantises bytes with one constant scale.
static ing_node *center(ing_node *alias, double *scale) {
  const ing_node *map = ing_skip_aliases(alias);
  ing_dequantizer d;
  if (!ing_match_dequantizer(map, &d) || !ing_is_byte(map->inputs[d.slot]->dtype) || !d.scale ||
      d.scale->op != ING_X_CONST || d.zero->op != ING_X_CONST) {
    return NULL;
  }
  *scale *= d.scale->constant.f;
  const ing_expr *centered = ing_x_sub(ing_x_arg(map->graph, 0, ING_I32), d.zero);
  return ing_with_source(alias, ing_map(ING_I16, &map->shape, centered, 1, &map->inputs[d.slot]));
}

// Two quantised activations, as in attention, have no sums known ahead to correct their zero points with. A depth
// with no bound might overflow the sums.
static ing_node *multiply_activations(ing_node *node) {
  double scale = 1;
  ing_node *a = center(node->inputs[0], &scale);
  ing_node *b = center(node->inputs[1], &scale);
  if (!a || !b || ing_dim_upper(a->shape.dims[a->shape.rank - 1]) > MAX_DEPTH / 2 || !isnormal((float)scale))
    return node;
  ing_node *sum = ing_matmul(a, b);
  const ing_expr *product = ing_x_cast(ing_x_arg(node->graph, 0, ING_I32), ING_F32);
  return ing_map(node->dtype, &node->shape, ing_x_mul(product, ing_x_like(product, scale)), 1, &sum);
}

static ing_node *make_product(void *state, ing_node *node, const ing_node *old) {
  const ing_pass_options *options = state;
  (void)old;
  if (node->prim != ING_CONV && node->prim != ING_MATMUL) return node;
  const uint32_t all_axes = (1U << node->shape.rank) - 1;
  const uint32_t depth_axes = node->prim == ING_CONV ? all_axes - 1 : 1U << (node->shape.rank - 2);
  const uint32_t batch_axes = node->prim == ING_CONV ? 0 : depth_axes - 1;
  const ing_dtype wanted = ing_requested_type(node->origin, options->layer_precisions, options->layer_precision_count);
  if (options->multiplies_halves && node->prim == ING_MATMUL && !ing_is_wide_request(wanted) &&
      !ing_is_constant(ing_skip_aliases(node->inputs[1]))) {
    ing_node *product = multiply_activations(node);
    if (product != node) return product;
  }
  operand x;
  operand w;
  if (ing_is_wide_request(wanted) || (ing_is_byte(node->inputs[0]->dtype) && node->inputs[1]->dtype == ING_I8) ||
      !match_operand(node->inputs[0], all_axes, &x) || !match_operand(node->inputs[1], depth_axes | batch_axes, &w) ||
      !can_multiply(options, &x, &w) || (batch_axes & ~ing_repeated_axes(w.bytes))) {
    return node;
  }
  w.bytes = ing_first_along(w.bytes, batch_axes);
  if (!ing_is_constant(w.bytes) || !ing_is_constant(w.zero)) return node;
  ing_node *sum = multiply(options, node, &x, &w, depth_axes);
  if (!sum || !x.scale || !w.scale) return sum && node->dtype == ING_I32 ? sum : node;
  ing_node *factors = ing_binary(ING_X_MUL, by_channel(node, w.scale), x.scale);
  const ing_expr *product =
      ing_x_mul(ing_x_cast(ing_x_arg(node->graph, 0, sum->dtype), ING_F32), ing_x_arg(node->graph, 1, ING_F32));
  return ing_map(node->dtype, &node->shape, product, 2, (ing_node *[]){sum, factors});
}

void ing_make_integer_products(ing_graph *graph, const ing_pass_options *options) {
  ing_graph_rewrite(graph, make_product, (void *)options);
}
