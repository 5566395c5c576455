// A plugin with one operator, SoftThreshold, which moves each element towards zero by the attribute `amount`.
//
//   cc -shared -fPIC $(pkg-config --cflags ingot) threshold_plugin.c -o threshold.so                  # CPU
//   nvcc -x cu -shared -Xcompiler -fPIC $(pkg-config --cflags ingot) threshold_plugin.c -o threshold.so  # and GPU
//   ingot --onnx=model.onnx --plugins=threshold.so
#include <ingot_plugin.h>

static const char *infer(ingot_plugin_call *call) {
  const ingot_attribute *amount = ingot_find_attribute(call, "amount");
  if (call->input_count != 1 || call->output_count != 1) return "it takes one input and gives one output";
  if (call->inputs[0].dtype != INGOT_FLOAT32) return "the input must be float32";
  if (!amount || !amount->floats || amount->count != 1) return "the attribute 'amount' must be one float";
  call->outputs[0].dtype = INGOT_FLOAT32;
  call->outputs[0].shape = call->inputs[0].shape;
  return NULL;
}

static int64_t count_elements(const ingot_shape *shape) {
  int64_t count = 1;
  for (int axis = 0; axis < shape->rank; axis++) count *= shape->dims[axis];
  return count;
}

#ifdef __CUDACC__
__host__ __device__
#endif
    static float
    shrink(float x, float amount) {
  return x > amount ? x - amount : x < -amount ? x + amount : 0 * x;
}

static const char *run_cpu(const ingot_plugin_call *call) {
  const float *x = (const float *)call->inputs[0].data;
  float *y = (float *)call->outputs[0].data;
  const float amount = ingot_find_attribute(call, "amount")->floats[0];
  for (int64_t i = 0, count = count_elements(&call->inputs[0].shape); i < count; i++) y[i] = shrink(x[i], amount);
  return NULL;
}

#ifdef __CUDACC__
__global__ static void shrink_all(const float *x, float *y, int64_t count, float amount) {
  const int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] = shrink(x[i], amount);
}

static const char *run_cuda(const ingot_plugin_call *call) {
  const int64_t count = count_elements(&call->inputs[0].shape);
  shrink_all<<<count / 256 + 1, 256, 0, (cudaStream_t)call->stream>>>((const float *)call->inputs[0].data,
                                                                      (float *)call->outputs[0].data, count,
                                                                      ingot_find_attribute(call, "amount")->floats[0]);
  const cudaError_t error = cudaGetLastError();
  return error ? cudaGetErrorString(error) : NULL;
}
#else
#define run_cuda NULL
#endif

const ingot_plugin *ingot_plugin_entry(void) {
  static const ingot_plugin_op ops[] = {{"example", "SoftThreshold", infer, run_cpu, run_cuda}};
  static const ingot_plugin plugin = {INGOT_PLUGIN_ABI, ops, 1};
  return &plugin;
}
