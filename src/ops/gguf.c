// DequantizePacked: the block formats of GGUF files. Each is a formula for one element of a block, from its bytes.
//
// The numbers in a formula are byte offsets within the block, and the widths of bit fields.
#include <string.h>

#include "ops/parts.h"

typedef struct block {
  ing_op *op;
  ing_node *bytes;  // [block, byte]
  ing_x element;
} block;

static ing_x over(ing_x x, int n) { return ing_x_div(x, ing_x_like(x, n)); }
static ing_x rest(ing_x x, int n) { return ing_x_binary(ING_X_REM, x, ing_x_like(x, n)); }
static ing_x real(ing_x x) { return ing_x_cast(x, ING_F32); }
static ing_x with_high(ing_x low, ing_x high, int shift) { return ing_x_add(low, ing_x_muln(high, 1 << shift)); }

static ing_x bits_of(ing_x x, ing_x shift, int count) {
  return ing_x_and(ing_x_binary(ING_X_SHR, x, ing_x_cast(shift, x->dtype)), ing_x_like(x, (1 << count) - 1));
}

static ing_x byte(const block *b, int offset, ing_x index) {
  const ing_x at = index ? ing_x_addn(index, offset) : ing_x_int(b->op->graph, offset);
  return ing_read_at(b->op, b->bytes, (ing_x[]){ing_x_index(b->op->graph, 0), at});
}

static ing_x word(const block *b, int offset) { return with_high(byte(b, offset, NULL), byte(b, offset + 1, NULL), 8); }
static ing_x half(const block *b, int offset) { return ing_x_bitcast(word(b, offset), ING_U16, ING_F16); }
static ing_x signed_byte(const block *b, int offset, ing_x index) { return ing_x_cast(byte(b, offset, index), ING_I8); }

// Fields fill the lowest bits of `run` bytes, then their next bits, and when those bytes are full go on to the next.
static ing_x field(const block *b, int offset, int bits, int run, ing_x index) {
  const int planes = 8 / bits;
  const ing_x at = ing_x_add(ing_x_muln(over(index, run * planes), run), rest(index, run));
  return bits_of(byte(b, offset, at), ing_x_muln(rest(over(index, run), planes), bits), bits);
}

static ing_x code(const block *b, int offset, int bits, int run) { return field(b, offset, bits, run, b->element); }
static ing_x five_bits(const block *b, int offset) {
  return with_high(code(b, offset + 4, 4, 16), code(b, offset, 1, 1), 4);
}
static ing_x scaled(ing_x scale, ing_x q, int zero) { return ing_x_mul(scale, real(ing_x_addn(q, -zero))); }

static ing_x look_up(const block *b, const int8_t *table, ing_x index) {
  ing_node *values = ing_constant(b->op->graph, ING_I8, ING_DIMS(ing_op_dim(b->op, 16)), table);
  return ing_read_at(b->op, values, (ing_x[]){ing_x_cast(index, ING_I64)});
}

static ing_x nonlinear(const block *b, int offset) {
  static const int8_t levels[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  return look_up(b, levels, code(b, offset, 4, 16));
}

static ing_x float4(ing_x bits) { return ing_x_bitcast(bits, ING_U4, ING_F4E2M1); }

static ing_x q1_0(const block *b) { return scaled(half(b, 0), ing_x_muln(code(b, 2, 1, 1), 2), 1); }
static ing_x q2_0(const block *b) { return scaled(half(b, 0), code(b, 2, 2, 1), 1); }
static ing_x q4_0(const block *b) { return scaled(half(b, 0), code(b, 2, 4, 16), 8); }
static ing_x q4_1(const block *b) { return ing_x_add(scaled(half(b, 0), code(b, 4, 4, 16), 0), half(b, 2)); }
static ing_x q5_0(const block *b) { return scaled(half(b, 0), five_bits(b, 2), 16); }
static ing_x q5_1(const block *b) { return ing_x_add(scaled(half(b, 0), five_bits(b, 4), 0), half(b, 2)); }
static ing_x q8_0(const block *b) { return scaled(half(b, 0), signed_byte(b, 2, b->element), 0); }
static ing_x q8_1(const block *b) { return scaled(half(b, 0), signed_byte(b, 4, b->element), 0); }
static ing_x tq2_0(const block *b) { return scaled(half(b, 64), code(b, 0, 2, 32), 1); }
static ing_x iq4_nl(const block *b) { return scaled(half(b, 0), nonlinear(b, 2), 0); }

static ing_x q8_k(const block *b) {
  const ing_x scale = ing_x_bitcast(with_high(word(b, 0), word(b, 2), 16), ING_I32, ING_F32);
  return scaled(scale, signed_byte(b, 4, b->element), 0);
}

static ing_x q2_k(const block *b) {
  const ing_x both = byte(b, 0, over(b->element, 16));
  return ing_x_sub(scaled(scaled(half(b, 80), rest(both, 16), 0), code(b, 16, 2, 32), 0),
                   scaled(half(b, 82), over(both, 16), 0));
}

static ing_x q3_k(const block *b) {
  const ing_x group = over(b->element, 16);
  const ing_x scale = scaled(half(b, 108), with_high(field(b, 96, 4, 8, group), field(b, 104, 2, 4, group), 4), 32);
  return scaled(scale, with_high(code(b, 32, 2, 32), code(b, 0, 1, 32), 2), 4);
}

// Eight six-bit scales (which is 0) and minima (1) share twelve bytes.
static ing_x six_bits(const block *b, int which) {
  const ing_x group = over(b->element, 32);
  const ing_x own = byte(b, 4 + 4 * which, rest(group, 4));
  const ing_x low = bits_of(byte(b, 12, rest(group, 4)), ing_x_like(own, 4 * which), 4);
  return ing_x_select(ing_x_below(group, 4), rest(own, 64), with_high(low, over(own, 64), 4));
}

static ing_x with_minimum(const block *b, ing_x q) {
  return ing_x_sub(scaled(scaled(half(b, 0), six_bits(b, 0), 0), q, 0), scaled(half(b, 2), six_bits(b, 1), 0));
}

static ing_x q4_k(const block *b) { return with_minimum(b, code(b, 16, 4, 32)); }
static ing_x q5_k(const block *b) { return with_minimum(b, with_high(code(b, 48, 4, 32), code(b, 16, 1, 32), 4)); }

static ing_x q6_k(const block *b) {
  const ing_x scale = scaled(half(b, 208), signed_byte(b, 192, over(b->element, 16)), 0);
  return scaled(scale, with_high(code(b, 0, 4, 64), code(b, 128, 2, 32), 4), 32);
}

static ing_x iq4_xs(const block *b) {
  const ing_x group = over(b->element, 32);
  return scaled(scaled(half(b, 0), with_high(field(b, 4, 4, 1, group), field(b, 2, 2, 1, group), 4), 32),
                nonlinear(b, 8), 0);
}

// A byte is a fraction in base 3. Runs of 32, 16 and 4 bytes hold five, five and four digits each.
static ing_x tq1_0(const block *b) {
  static const int runs[][3] = {{0, 0, 32}, {160, 32, 16}, {240, 48, 4}};  // first element, offset, length
  ing_x digit = NULL;
  for (int i = 0; i < ING_COUNT_OF(runs); i++) {
    const ing_x index = ing_x_at_least(ing_x_addn(b->element, -runs[i][0]), 0);
    const ing_x fraction = byte(b, runs[i][1], rest(index, runs[i][2]));
    const ing_x place = ing_x_binary(ING_X_POW, ing_x_like(fraction, 3), ing_x_cast(over(index, runs[i][2]), ING_I32));
    const ing_x own = over(ing_x_muln(rest(ing_x_mul(fraction, place), 256), 3), 256);
    digit = digit ? ing_x_select(ing_x_below(b->element, runs[i][0]), digit, own) : own;
  }
  return scaled(half(b, 52), digit, 1);
}

static ing_x mxfp4(const block *b) {
  const ing_x exponent = byte(b, 0, NULL);
  const ing_x value =
      ing_x_mul(ing_x_bitcast(ing_x_at_most(exponent, 254), ING_U8, ING_F8E8M0), float4(code(b, 1, 4, 16)));
  return ing_x_select(ing_x_equals(exponent, 255), ing_x_muln(value, 2), value);
}

static ing_x nvfp4(const block *b) {
  const ing_x bits = byte(b, 0, over(b->element, 16));
  const ing_x scale = ing_x_bitcast(rest(bits, 128), ING_U8, ING_F8E4M3);
  const ing_x beyond = ing_x_or_else(ing_x_equals(bits, 255), ing_x_like(scale, 480), 0);
  return ing_x_mul(ing_x_select(ing_x_is_nan(scale), beyond, scale), float4(code(b, 4, 4, 8)));
}

typedef struct format {
  const char *name;
  int elements, bytes;
  ing_x (*decode)(const block *b);
} format;

#define FORMAT(name, elements, bytes) \
  { "gguf:" #name, elements, bytes, name }

static const format formats[] = {
    FORMAT(q1_0, 128, 18),  FORMAT(q2_0, 64, 18),   FORMAT(q4_0, 32, 18),   FORMAT(q4_1, 32, 20),
    FORMAT(q5_0, 32, 22),   FORMAT(q5_1, 32, 24),   FORMAT(q8_0, 32, 34),   FORMAT(q8_1, 32, 36),
    FORMAT(q2_k, 256, 84),  FORMAT(q3_k, 256, 110), FORMAT(q4_k, 256, 144), FORMAT(q5_k, 256, 176),
    FORMAT(q6_k, 256, 210), FORMAT(q8_k, 256, 292), FORMAT(iq4_nl, 32, 18), FORMAT(iq4_xs, 256, 136),
    FORMAT(tq1_0, 256, 54), FORMAT(tq2_0, 256, 66), FORMAT(mxfp4, 32, 17),  FORMAT(nvfp4, 64, 36),
};

static const format *read_format(ing_op *op) {
  const char *name = ing_attr_required(op, "format", ING_ATTR_STRING)->strings[0].data;
  for (int i = 0; i < ING_COUNT_OF(formats); i++) {
    if (strcmp(formats[i].name, name) == 0) {
      return &formats[i];
    }
  }
  ing_op_unsupported(op, "quantise the weights to a format that needs no codebook, such as gguf:q4_k",
                     "its format is '%s'", name);
}

static void lower_dequantize_packed(ing_op *op) {
  const format *layout = read_format(op);
  if (op->in[0]->dtype != ING_U8) {
    ing_op_invalid(op, "its input is %s, but must be uint8", ing_dtype_name(op->in[0]->dtype));
  }
  const ing_shape shape = ing_attr_shape(op, "shape");
  const ing_dim elements = ing_op_dim(op, layout->elements);
  const ing_dim size = ing_op_dim(op, layout->bytes);
  const ing_dim count =
      ing_divide_evenly(ing_shape_count(op->graph, &shape), elements, "the shape must hold whole blocks");
  ing_node *bytes = ing_expect_shape(op, op->in[0], ING_DIMS(ing_dim_mul(count, size)), "the input");
  const block each = {op, ing_reshape(bytes, ING_DIMS(count, size)), ing_x_index(op->graph, 1)};
  const ing_dtype dtype = ing_attr_dtype(op, "output_dtype", ING_F32);
  op->out[0] = ing_reshape(ing_formula(op, dtype, ING_DIMS(count, elements), layout->decode(&each)), &shape);
}

const ing_op_def ing_gguf_ops[] = {
    {"DequantizePacked", 29, "i", lower_dequantize_packed},
    {0},
};
