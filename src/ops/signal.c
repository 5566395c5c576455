// Fourier transforms, and the windows and filter banks that go with them.
#include <math.h>

#include "ops/parts.h"

#define MAX_RADIX 13  // a length with a larger prime factor goes by way of a power of two

// Two real tensors [position, signal]: with many signals side by side, every step works on long rows.
typedef struct signal {
  ing_node *re, *im;
} signal;

typedef struct number {
  ing_x re, im;
} number;

static number read_signal(ing_op *op, signal x) { return (number){ing_read(op, x.re), ing_read(op, x.im)}; }

static signal make_signal(ing_op *op, ing_dtype dtype, const ing_shape *shape, number x) {
  return (signal){ing_formula(op, dtype, shape, x.re), ing_formula(op, dtype, shape, x.im)};
}

static number multiply(number a, number b) {
  return (number){ing_x_sub(ing_x_mul(a.re, b.re), ing_x_mul(a.im, b.im)),
                  ing_x_add(ing_x_mul(a.re, b.im), ing_x_mul(a.im, b.re))};
}

static signal reshape_signal(signal x, const ing_shape *shape) {
  return (signal){ing_reshape(x.re, shape), ing_reshape(x.im, shape)};
}

// Cut, or padded with zeros.
static signal with_length(ing_op *op, signal x, int64_t length) {
  const ing_dim growth = ing_dim_sub(ing_op_dim(op, length), x.re->shape.dims[0]);
  return (signal){ing_pad_axis(x.re, 0, ing_op_dim(op, 0), growth, 0),
                  ing_pad_axis(x.im, 0, ing_op_dim(op, 0), growth, 0)};
}

// A table of exp(sign * 2 pi i * steps / period), worked out in double precision.
static signal rotations(ing_op *op, ing_dtype dtype, const ing_shape *shape, ing_x steps, int64_t period, int sign) {
  const ing_x within = ing_x_cast(ing_x_binary(ING_X_REM, steps, ing_x_int(op->graph, period)), ING_F64);
  const ing_x angle = ing_x_muln(within, sign * 2 * M_PI / (double)period);
  return make_signal(op, dtype, shape, (number){ing_x_unary(ING_X_COS, angle), ing_x_unary(ING_X_SIN, angle)});
}

// 0 if every factor is too large.
static int64_t choose_radix(int64_t length) {
  for (int64_t radix = length % 4 == 0 ? 4 : 2; radix <= MAX_RADIX; radix++) {
    if (length % radix == 0) {
      return radix;
    }
  }
  return 0;
}

static signal take_strand(signal x, int64_t strand) {
  return (signal){ing_take(x.re, 2, strand), ing_take(x.im, 2, strand)};
}

// Stockham's algorithm. Before a step, the positions are [done, rest]: transforms of length `done` of `rest` strands.
static signal transform_smooth(ing_op *op, signal x, int64_t length, int sign) {
  const ing_shape shape = x.re->shape;
  const ing_dtype dtype = x.re->dtype;
  const ing_dim one = ing_op_dim(op, 1);
  const ing_position here = ing_here(op);
  for (int64_t done = 1; done < length;) {
    const int64_t radix = choose_radix(length / done);
    const ing_dim split[] = {ing_op_dim(op, radix), ing_op_dim(op, done),
                             ing_dim_muli(shape.dims[1], length / done / radix)};
    const ing_x frequency = ing_x_add(ing_x_muln(here.at[0], (double)done), here.at[1]);
    const signal strands = reshape_signal(x, ING_DIMS(one, split[1], split[0], split[2]));
    done *= radix;
    const signal turns =
        rotations(op, dtype, ING_DIMS(split[0], split[1], split[0], one), ing_x_mul(frequency, here.at[2]), done, sign);
    number sum = read_signal(op, take_strand(strands, 0));
    for (int64_t i = 1; i < radix; i++) {
      const number term = multiply(read_signal(op, take_strand(strands, i)), read_signal(op, take_strand(turns, i)));
      sum = (number){ing_x_add(sum.re, term.re), ing_x_add(sum.im, term.im)};
    }
    x = make_signal(op, dtype, ING_DIMS(split[0], split[1], split[2]), sum);
  }
  return reshape_signal(x, &shape);
}

// Bluestein's algorithm: between two multiplications by a chirp, the transform is a convolution with its conjugate.
static signal transform_by_chirp(ing_op *op, signal x, int64_t length, int sign) {
  const ing_dtype dtype = x.re->dtype;
  int64_t padded = 1;
  while (padded < 2 * length) {
    padded *= 2;
  }
  const ing_x at = ing_x_index(op->graph, 0);
  const ing_x squared = ing_x_square(ing_x_min(at, ing_x_from((double)padded, at)));
  const ing_dim one = ing_op_dim(op, 1);
  const number chirp =
      read_signal(op, rotations(op, dtype, ING_DIMS(ing_op_dim(op, length), one), squared, 2 * length, sign));
  const signal filter = rotations(op, dtype, ING_DIMS(ing_op_dim(op, padded), one), squared, 2 * length, -sign);
  signal y = with_length(op, make_signal(op, dtype, &x.re->shape, multiply(read_signal(op, x), chirp)), padded);
  const number product = multiply(read_signal(op, transform_smooth(op, y, padded, -1)),
                                  read_signal(op, transform_smooth(op, filter, padded, -1)));
  y = with_length(op, transform_smooth(op, make_signal(op, dtype, &y.re->shape, product), padded, 1), length);
  const number result = multiply(read_signal(op, y), chirp);
  const double scale = 1 / (double)padded;
  return make_signal(op, dtype, &x.re->shape, (number){ing_x_muln(result.re, scale), ing_x_muln(result.im, scale)});
}

static signal transform(ing_op *op, signal x, int64_t length, int sign) {
  int64_t rough = length;
  while (choose_radix(rough)) {
    rough /= choose_radix(rough);
  }
  return (rough == 1 ? transform_smooth : transform_by_chirp)(op, with_length(op, x, length), length, sign);
}

// The whole spectrum of a real signal, from its lower half.
static signal mirror(ing_op *op, signal x, int64_t length) {
  const ing_position here = ing_here(op);
  const ing_x opposite = ing_x_from((double)length, here.at[0]);
  const ing_x source[] = {ing_x_min(here.at[0], opposite), here.at[1]};
  const ing_x im = ing_read_at(op, x.im, source);
  const number value = {ing_read_at(op, x.re, source),
                        ing_x_select(ing_x_lt(opposite, here.at[0]), ing_x_unary(ING_X_NEG, im), im)};
  return make_signal(op, x.re->dtype, ING_DIMS(ing_op_dim(op, length), x.re->shape.dims[1]), value);
}

// Along the last axis but one; the last holds a real part and perhaps an imaginary one.
static ing_node *fourier(ing_op *op, ing_node *x, int64_t length, bool inverse, bool onesided) {
  const int64_t parts = ing_op_extent(op, 0, op->in[0]->shape.rank - 1);
  if ((parts != 1 && parts != 2) || length < 1 || length > ING_ATTR_LIMIT / 4) {
    ing_op_invalid(op,
                   "the transform has length %" PRId64 " and its input's last axis has size %" PRId64
                   ", but these must be positive, and 1 or 2",
                   length, parts);
  }
  ing_shape shape = x->shape;
  x = ing_move_axis(ing_widen(ing_merge_axes(x, 0, shape.rank - 2)), 1, 0);
  signal y = {ing_take(x, 2, 0)};
  y.im = parts == 2 ? ing_take(x, 2, 1) : ing_full(op, x->dtype, &y.re->shape, 0);
  y = transform(op, inverse && onesided ? mirror(op, y, length) : y, length, inverse ? 1 : -1);
  y = onesided && !inverse ? with_length(op, y, length / 2 + 1) : y;
  const int count = inverse && onesided ? 1 : 2;
  ing_node *planes = ing_concat(0, count, (ing_node *[]){ing_unsqueeze(y.re, 1U), ing_unsqueeze(y.im, 1U)});
  ing_node *joined = ing_transpose(planes, (int[]){2, 1, 0});
  shape.dims[shape.rank - 2] = joined->shape.dims[1];
  shape.dims[shape.rank - 1] = joined->shape.dims[2];
  return ing_formula(op, op->in[0]->dtype, &shape,
                     ing_x_muln(ing_read(op, ing_reshape(joined, &shape)), inverse ? 1 / (double)length : 1));
}

static void lower_dft(ing_op *op) {
  ing_node *x = ing_op_input(op, 0, 2, ING_MAX_RANK);
  const int last = x->shape.rank - 1;
  const int axis = op->in[2] ? ing_op_axis(op, ing_op_int(op, 2), last + 1)
                             : ing_attr_axis(op, op->node->opset < 20 ? 1 : -2, last + 1);
  if (axis == last) {
    ing_op_invalid(op, "the last axis holds real and imaginary parts, and cannot be transformed");
  }
  const bool inverse = ing_attr_int(op, "inverse", 0);
  const bool onesided = ing_attr_int(op, "onesided", 0);
  int64_t length = op->in[1] ? ing_op_int(op, 1) : ing_op_extent(op, 0, axis);
  length = !op->in[1] && inverse && onesided && length <= ING_ATTR_LIMIT ? 2 * (length - 1) : length;
  op->out[0] = ing_move_axis(fourier(op, ing_move_axis(x, axis, last - 1), length, inverse, onesided), last - 1, axis);
}

static void lower_stft(ing_op *op) {
  if (op->in[0]->shape.rank == 2) {  // as PyTorch exports a real signal
    op->in[0] = ing_place(op->in[0], 0, 3);
  }
  ing_node *x = ing_op_input(op, 0, 3, 3);
  const int64_t hop = ing_op_int(op, 1);
  const int64_t length = op->in[3] ? ing_op_int(op, 3) : op->in[2] ? ing_op_count(op, 2) : ing_op_extent(op, 0, 1);
  if (hop < 1 || length < 1) {
    ing_op_invalid(op, "frame_step is %" PRId64 " and frame_length %" PRId64 ", but both must be positive", hop,
                   length);
  }
  const ing_dim *dims = x->shape.dims;
  ing_require_at_most(ing_op_dim(op, length), dims[1], "a frame must fit in the signal");
  const ing_shape *shape = ING_DIMS(dims[0], ing_dim_addi(ing_dim_divi(ing_dim_addi(dims[1], -length), hop), 1),
                                    ing_op_dim(op, length), dims[2]);
  const ing_position here = ing_here(op);
  const ing_x time = ing_x_add(ing_x_mul(here.at[1], ing_x_int(op->graph, hop)), here.at[2]);
  ing_x sample = ing_read_at(op, x, (ing_x[]){here.at[0], time, here.at[3]});
  if (op->in[2]) {
    sample = ing_x_mul(
        sample, ing_read_at(op, ing_expect_shape(op, op->in[2], ING_DIMS(shape->dims[2]), "the window"), &here.at[2]));
  }
  op->out[0] =
      fourier(op, ing_formula(op, sample->dtype, shape, sample), length, false, ing_attr_int(op, "onesided", 1));
}

enum { HANN, HAMMING, BLACKMAN };

static void lower_window(ing_op *op) {
  double terms[][3] = {{0.5, 0.5, 0}, {25.0 / 46, 21.0 / 46, 0}, {0.42, 0.5, 0.08}};
  if (op->node->opset >= 29) {
    terms[HAMMING][0] = ing_attr_float(op, "alpha", 0.54F);
    terms[HAMMING][1] = ing_attr_float(op, "beta", 0.46F);
  }
  const double *c = terms[op->def->variant];
  const ing_dim size = ing_formula_size(op, ing_read_flat(op, ing_op_scalar(op, 0), 0), 0, ING_UNBOUNDED);
  const ing_x period = ing_x_extent(ing_dim_addi(size, ing_attr_int(op, "periodic", 1) ? 0 : -1), ING_F64);
  const ing_x angle = ing_x_div(ing_x_muln(ing_x_cast(ing_x_index(op->graph, 0), ING_F64), 2 * M_PI), period);
  const ing_x second = ing_x_muln(ing_x_unary(ING_X_COS, ing_x_muln(angle, 2)), c[2]);
  const ing_x value = ing_x_add(ing_x_from(c[0], ing_x_muln(ing_x_unary(ING_X_COS, angle), c[1])), second);
  op->out[0] = ing_formula(op, ing_attr_dtype(op, "output_datatype", ING_F32), ING_DIMS(size), value);
}

// Triangles whose corners are evenly spaced on the mel scale, which is a multiple of log(1 + hertz / 700).
static void lower_mel_weight_matrix(ing_op *op) {
  ing_x in[5];  // bands, transform length, sample rate, lowest frequency, highest frequency
  for (int i = 0; i < ING_COUNT_OF(in); i++) {
    in[i] = ing_read_input(op, i, ing_x_number(op->graph, ING_F64, 0));
  }
  const ing_x low = ing_x_unary(ING_X_LOG1P, ing_x_muln(in[3], 1.0 / 700));
  const ing_x step =
      ing_x_div(ing_x_sub(ing_x_unary(ING_X_LOG1P, ing_x_muln(in[4], 1.0 / 700)), low), ing_x_addn(in[0], 2));
  ing_x corners[3];
  for (int i = 0; i < ING_COUNT_OF(corners); i++) {
    const ing_x band = ing_x_cast(ing_x_addn(ing_x_index(op->graph, 1), i), ING_F64);
    const ing_x hertz = ing_x_muln(ing_x_unary(ING_X_EXPM1, ing_x_add(low, ing_x_mul(band, step))), 700);
    corners[i] = ing_x_unary(ING_X_FLOOR, ing_x_div(ing_x_mul(ing_x_addn(in[1], 1), hertz), in[2]));
  }
  const ing_x bin = ing_x_cast(ing_x_index(op->graph, 0), ING_F64);
  const ing_x foot = ing_x_select(ing_x_lt(bin, corners[1]), corners[0], corners[2]);
  const ing_x slope = ing_x_div(ing_x_sub(bin, foot), ing_x_sub(corners[1], foot));
  const ing_x is_under = ing_x_and(ing_x_lt(corners[0], bin), ing_x_lt(bin, corners[2]));
  const ing_x weight = ing_x_select(ing_x_eq(bin, corners[1]), ing_x_like(bin, 1), ing_x_or_else(is_under, slope, 0));
  const ing_dim bins = ing_dim_addi(ing_dim_divi(ing_formula_size(op, in[1], 0, ING_UNBOUNDED), 2), 1);
  op->out[0] = ing_formula(op, ing_attr_dtype(op, "output_datatype", ING_F32),
                           ING_DIMS(bins, ing_formula_size(op, in[0], 0, ING_UNBOUNDED)), weight);
}

const ing_op_def ing_signal_ops[] = {
    {"BlackmanWindow", 17, "i", lower_window, BLACKMAN},
    {"DFT", 17, "f|ii", lower_dft},
    {"HammingWindow", 17, "i", lower_window, HAMMING},
    {"HannWindow", 17, "i", lower_window, HANN},
    {"MelWeightMatrix", 17, "iiiff", lower_mel_weight_matrix},
    {"STFT", 17, "fi|=i", lower_stft},
    {0},
};
