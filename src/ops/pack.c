// Pack and Unpack: groups of small codes become numbers in some radix, and those form one stream of bits.
#include "ops/parts.h"

typedef struct packing {
  int axis;
  int64_t radix, group_size;
  int64_t width, word_bits;  // of a group's number, and of an element of the packed tensor
} packing;

static packing read_packing(ing_op *op, ing_dtype storage) {
  if (storage != ING_U8 && storage != ING_U32) {
    ing_op_invalid(op, "packed words are %s, but must be uint8 or uint32", ing_dtype_name(storage));
  }
  packing how = {ing_attr_axis(op, -1, op->in[0]->shape.rank), .word_bits = ing_dtype_bits(storage)};
  const int64_t bits = ing_attr_size(op, "bits", 0, 0);
  how.radix = bits ? 1LL << (bits < 9 ? bits : 9) : ing_attr_size(op, "radix", 2, 0);
  how.group_size = bits ? 1 : ing_attr_size(op, "group_size", 1, 0);
  int64_t codes = 1;
  for (int64_t j = 0; j < how.group_size; j++) {
    if (how.radix > 256 || __builtin_mul_overflow(codes, how.radix, &codes)) {
      ing_op_invalid(op, "a code must fit in 8 bits, and a group of them in 63");
    }
  }
  how.width = 64 - __builtin_clzll((uint64_t)codes - 1);
  return how;
}

static ing_dim group_count(ing_op *op, const packing *how, ing_dim codes) {
  return ing_dim_ceil_div(codes, ing_op_dim(op, how->group_size));
}

static ing_dim word_count(ing_op *op, const packing *how, ing_dim codes) {
  return ing_dim_ceil_div(ing_dim_muli(group_count(op, how, codes), how->width), ing_op_dim(op, how->word_bits));
}

static ing_x read_along(ing_op *op, ing_node *x, int axis, ing_x index) {
  ing_position source = ing_here(op);
  source.at[axis] = index;
  return ing_x_cast(ing_read_at(op, x, source.at), ING_I64);
}

// Field `index`, `width` bits wide, of the stream that x's elements, `stored` bits each, make along an axis.
static ing_x read_field(ing_op *op, ing_node *x, int axis, int64_t stored, ing_x index, int64_t width) {
  const ing_x first_bit = ing_x_muln(index, (double)width);
  const ing_x first = ing_x_div(first_bit, ing_x_int(op->graph, stored));
  const ing_x skipped = ing_x_sub(first_bit, ing_x_muln(first, (double)stored));
  ing_x field = ing_x_binary(ING_X_SHR, read_along(op, x, axis, first), skipped);
  for (int64_t i = 1; stored % width != 0 && (i - 1) * stored < width; i++) {
    const ing_x part = read_along(op, x, axis, ing_x_addn(first, (double)i));
    field = ing_x_or(field, ing_x_binary(ING_X_SHL, part, ing_x_from((double)(i * stored), skipped)));
  }
  return ing_x_and(field, ing_x_int(op->graph, (int64_t)((1ULL << width) - 1)));
}

static void lower_pack(ing_op *op) {
  ing_node *x = op->in[0];
  const ing_dtype storage = ing_attr_dtype(op, "output_type", ING_U8);
  const packing how = read_packing(op, storage);
  const ing_x here = ing_x_index(op->graph, how.axis);
  ing_x number = ing_x_int(op->graph, 0);
  for (int64_t j = how.group_size - 1; j >= 0; j--) {
    const ing_x code = read_along(op, x, how.axis, ing_x_addn(ing_x_muln(here, (double)how.group_size), (double)j));
    number = ing_x_add(ing_x_muln(number, (double)how.radix), code);
  }
  ing_shape shape = x->shape;
  shape.dims[how.axis] = group_count(op, &how, x->shape.dims[how.axis]);
  ing_node *numbers = ing_formula(op, ING_I64, &shape, number);
  shape.dims[how.axis] = word_count(op, &how, x->shape.dims[how.axis]);
  op->out[0] = ing_formula(op, storage, &shape, read_field(op, numbers, how.axis, how.width, here, how.word_bits));
}

static void lower_unpack(ing_op *op) {
  ing_node *x = op->in[0];
  const packing how = read_packing(op, x->dtype);
  ing_shape shape = x->shape;
  shape.dims[how.axis] = ing_formula_size(op, ing_read_flat(op, ing_op_scalar(op, 1), 0), 0, ING_UNBOUNDED);
  ing_require_equal(word_count(op, &how, shape.dims[how.axis]), x->shape.dims[how.axis],
                    "the input must have just the words that `count` codes take");
  const ing_x here = ing_x_index(op->graph, how.axis);
  const ing_x group_size = ing_x_int(op->graph, how.group_size);
  const ing_x radix = ing_x_int(op->graph, how.radix);
  const ing_x number = read_field(op, x, how.axis, how.word_bits, ing_x_div(here, group_size), how.width);
  const ing_x place = ing_x_binary(ING_X_POW, radix, ing_x_binary(ING_X_REM, here, group_size));
  op->out[0] = ing_formula(op, ING_U8, &shape, ing_x_binary(ING_X_REM, ing_x_div(number, place), radix));
}

const ing_op_def ing_pack_ops[] = {
    {"Pack", 29, "i", lower_pack},
    {"Unpack", 29, "ii", lower_unpack},
    {0},
};
