// Networks: models that a program puts together or edits layer by layer, with TensorRT's layers and their meanings.
//
// A network becomes an ONNX model, so the same compiler serves both. Its tensors and layers are known by number, each
// counted from 0 in the order they were made. It belongs to one thread at a time. Everything passed in is copied.
#ifndef INGOT_NETWORK_H
#define INGOT_NETWORK_H

#include "ingot.h"

#ifdef __cplusplus
extern "C" {
#endif

#define INGOT_NO_TENSOR (-1)  // an optional input that is left out

typedef struct ingot_network ingot_network;

// Numbered as TensorRT's LayerType. The comments name each layer's parameters, then its optional inputs. A parameter
// that is one of TensorRT's enumerations has TensorRT's numbers, and `axes` is a bit mask.
typedef enum ingot_layer_type {
  INGOT_LAYER_CONVOLUTION = 0,       // num_output_maps kernel_size_nd kernel bias stride_nd dilation_nd num_groups
                                     // pre_padding post_padding padding_mode; kernel, bias
  INGOT_LAYER_CAST = 1,              // to_type, as an ingot_dtype
  INGOT_LAYER_ACTIVATION = 2,        // type alpha beta
  INGOT_LAYER_POOLING = 3,           // type window_size_nd stride_nd pre_padding post_padding padding_mode
                                     // blend_factor average_count_excludes_padding
  INGOT_LAYER_SCALE = 5,             // mode shift scale power channel_axis
  INGOT_LAYER_SOFTMAX = 6,           // axes
  INGOT_LAYER_DECONVOLUTION = 7,     // as a convolution
  INGOT_LAYER_CONCATENATION = 8,     // axis
  INGOT_LAYER_ELEMENTWISE = 9,       // op
  INGOT_LAYER_UNARY = 11,            // op
  INGOT_LAYER_PADDING = 12,          // pre_padding_nd post_padding_nd
  INGOT_LAYER_SHUFFLE = 13,          // first_transpose reshape_dims second_transpose zero_is_placeholder; shape
  INGOT_LAYER_REDUCE = 14,           // op axes keep_dims
  INGOT_LAYER_TOPK = 15,             // op k axes; k
  INGOT_LAYER_GATHER = 16,           // axis mode num_elementwise_dims
  INGOT_LAYER_MATRIX_MULTIPLY = 17,  // op0 op1
  INGOT_LAYER_CONSTANT = 19,         // shape weights
  INGOT_LAYER_IDENTITY = 20,         //
  INGOT_LAYER_OTHER = 21,            // an imported node that is none of the others; TensorRT would need a plugin
  INGOT_LAYER_SLICE = 22,            // start shape stride mode; start, shape, stride, fill value
  INGOT_LAYER_SHAPE = 23,            //
  INGOT_LAYER_PARAMETRIC_RELU = 24,  //
  INGOT_LAYER_RESIZE = 25,           // shape scales resize_mode coordinate_transformation nearest_rounding
                                     // selector_for_single_pixel cubic_coeff exclude_outside; shape
  INGOT_LAYER_SELECT = 30,           //
  INGOT_LAYER_QUANTIZE = 32,         // only imported
  INGOT_LAYER_DEQUANTIZE = 33,       // only imported
  INGOT_LAYER_NORMALIZATION = 45,    // axes epsilon num_groups
} ingot_layer_type;

INGOT_API ingot_error *ingot_network_create(ingot_network **out_network);
INGOT_API void ingot_network_destroy(ingot_network *network);

// Adds a model's inputs and outputs, and a layer for each of its nodes. Such layers can be rewired, and tell their
// function (`op` or `type`), but have no other parameters. Fails if Ingot lacks one of the operators.
INGOT_API ingot_error *ingot_network_import(ingot_network *network, ingot_model *model);
INGOT_API bool ingot_network_supports(const char *op_type);  // an operator of ONNX's own domain
INGOT_API ingot_error *ingot_network_add_input(ingot_network *network, const char *name, ingot_dtype dtype,
                                               const ingot_shape *shape, int *out_tensor);
INGOT_API ingot_error *ingot_network_add_layer(ingot_network *network, ingot_layer_type type, const int *inputs,
                                               int input_count, int *out_layer);
INGOT_API ingot_error *ingot_network_mark_output(ingot_network *network, int tensor, bool is_output);
// The layers that the outputs need, as a model. Types, layouts and ranges that were only asked for are not in it.
INGOT_API ingot_error *ingot_network_export(ingot_network *network, ingot_model **out_model);

typedef struct ingot_network_info {
  int tensor_count, layer_count, input_count, output_count;
  const int *inputs, *outputs;  // valid until the network changes
} ingot_network_info;

INGOT_API ingot_network_info ingot_network_describe(const ingot_network *network);

// Tensors

typedef struct ingot_tensor_settings {
  const char *name;
  ingot_dtype io_dtype;  // the type that an input or output is asked to have in the engine, or INGOT_NO_TYPE
  ingot_layout layout;   // likewise its layout
  float range;           // the largest magnitude that int8 must hold, or 0
} ingot_tensor_settings;

INGOT_API const ingot_tensor_settings *ingot_network_tensor(const ingot_network *network, int tensor);  // or NULL
INGOT_API ingot_error *ingot_network_set_tensor(ingot_network *network, int tensor,
                                                const ingot_tensor_settings *settings);
INGOT_API ingot_error *ingot_network_set_input_shape(ingot_network *network, int tensor, const ingot_shape *shape);
// Works out a tensor's type and shape, and whether its values follow from shapes. Only layers that have changed are
// looked at again. Fails if a layer on the way is ill-formed.
INGOT_API ingot_error *ingot_network_infer(ingot_network *network, int tensor, ingot_tensor_info *out_info);

// Layers

typedef struct ingot_layer_settings {
  const char *name;
  ingot_dtype precision;     // the type that it is asked to work in, or INGOT_NO_TYPE
  ingot_dtype output_dtype;  // likewise for its results; an identity layer converts to it
} ingot_layer_settings;

typedef struct ingot_layer_info {
  ingot_layer_settings settings;
  ingot_layer_type type;
  int input_count, output_count;
  const int *inputs, *outputs;
} ingot_layer_info;

// NULL past the end; valid until the network changes.
INGOT_API const ingot_layer_info *ingot_network_layer(const ingot_network *network, int layer);
INGOT_API ingot_error *ingot_network_set_layer(ingot_network *network, int layer, const ingot_layer_settings *settings);
INGOT_API ingot_error *ingot_network_set_input(ingot_network *network, int layer, int index, int tensor);
// A parameter is a tensor, whose shape does not count. Numbers are converted, and weights keep their type.
INGOT_API ingot_error *ingot_network_set_parameter(ingot_network *network, int layer, const char *name,
                                                   const ingot_value *value);
// The value belongs to the network. A single number has rank 0; one that is not set and has no default is
// INGOT_NOTHING.
INGOT_API ingot_error *ingot_network_parameter(ingot_network *network, int layer, const char *name,
                                               ingot_value *out_value);

// Weights: the initializers of an imported model. An exported layer's are called "<layer> KERNEL", "<layer> BIAS",
// and likewise SHIFT, SCALE and CONSTANT.

typedef struct ingot_weights_info {
  const char *name;
  const char *layer;  // the first that reads them, or ""
  int role;           // there, as TensorRT's WeightsRole
  ingot_value value;
} ingot_weights_info;

INGOT_API const ingot_weights_info *ingot_network_weights(const ingot_network *network, int index);  // or NULL
// Replaces weights with as many numbers, which are converted to their type.
INGOT_API ingot_error *ingot_network_set_weights(ingot_network *network, const char *name, const ingot_value *value);

#ifdef __cplusplus
}
#endif

#endif
