// Starts OpenVINO from a compiled model that it has exported, which it maps.
#include <openvino/runtime/core.hpp>
#include <openvino/runtime/properties.hpp>

#include "start.h"

start_result load_and_run(const char *saved, int threads, const start_input *inputs, int input_count) {
  static ov::Core core;
  static const ov::Tensor blob = ov::read_tensor_data(saved);
  static ov::CompiledModel model = core.import_model(blob, "CPU", ov::hint::inference_precision(ov::element::f32),
                                                     ov::hint::performance_mode(ov::hint::PerformanceMode::LATENCY),
                                                     ov::inference_num_threads(threads));
  static ov::InferRequest request = model.create_infer_request();
  for (const start_input *x = inputs; x < inputs + input_count; x++) {
    const ov::element::Type type = x->dtype == ONNX_INT64 ? ov::element::i64 : ov::element::f32;
    request.set_tensor(x->name, ov::Tensor(type, ov::Shape(x->dims, x->dims + x->rank), x->data));
  }
  request.infer();
  ov::Tensor output = request.get_output_tensor(0);
  return {output.data(), output.get_size()};
}
