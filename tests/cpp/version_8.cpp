// A TensorRT 8.6 program, with the arguments of version_10. It knows tensors by index, and calls destroy().
#include <NvOnnxParser.h>

#include "program.h"

using namespace nvinfer1;

static_assert(NV_TENSORRT_MAJOR == 8 && sizeof(Dims::d[0]) == 4, "compile with -DINGOT_TENSORRT_8");

static IHostMemory *buildPlan(Logger &logger, std::vector<char> const &model) {
  IBuilder *builder = createInferBuilder(logger);
  INetworkDefinition *network =
      builder->createNetworkV2(1U << static_cast<uint32_t>(NetworkDefinitionCreationFlag::kEXPLICIT_BATCH));
  nvonnxparser::IParser *parser = nvonnxparser::createParser(*network, logger);
  CHECK(!parser->parse("not a model", 11) && parser->getNbErrors() == 1);
  CHECK(parser->getError(0)->code() == nvonnxparser::ErrorCode::kMODEL_DESERIALIZE_FAILED);
  CHECK(parser->parse(model.data(), model.size()));
  Dims fixed = network->getInput(0)->getDimensions();
  fixed.d[0] = 3;
  network->getInput(0)->setDimensions(fixed);

  IBuilderConfig *config = builder->createBuilderConfig();
  builder->setMaxBatchSize(1);
  config->setMaxWorkspaceSize(1 << 28);
  config->setFlags(0);
  config->setBuilderOptimizationLevel(0);
  ICudaEngine *engine = builder->buildEngineWithConfig(*network, *config);
  CHECK(engine);
  builder->destroy();
  network->destroy();
  parser->destroy();
  config->destroy();
  IHostMemory *plan = engine->serialize();
  engine->destroy();
  return plan;
}

int main(int argc, char **argv) {
  CHECK(argc == 5);
  Logger logger;
  IHostMemory *built = buildPlan(logger, readFile(argv[1]));
  writeFile(argv[2], built->data(), built->size());
  delete built;

  std::vector<char> const saved = readFile(argv[2]);
  IRuntime *runtime = createInferRuntime(logger);
  CHECK(!runtime->deserializeCudaEngine(saved.data(), saved.size() / 2));
  ICudaEngine *engine = runtime->deserializeCudaEngine(saved.data(), saved.size());
  CHECK(engine && engine->getNbBindings() == 2 && engine->bindingIsInput(0));
  CHECK(engine->getBindingIndex(engine->getBindingName(1)) == 1 && engine->getBindingDataType(1) == DataType::kFLOAT);
  IExecutionContext *context = engine->createExecutionContext();

  void *buffers[2];
  size_t sizes[2];
  for (int i = 0; i < 2; i++) {
    sizes[i] = volume(engine->getBindingDimensions(i)) * sizeof(float);
    CHECK(!cudaMalloc(&buffers[i], sizes[i]));
  }
  std::vector<char> host = readFile(argv[3]);
  std::vector<char> result(sizes[1]);
  cudaStream_t stream;
  CHECK(host.size() == sizes[0] && !cudaStreamCreate(&stream));
  cudaMemcpyAsync(buffers[0], host.data(), sizes[0], cudaMemcpyHostToDevice, stream);
  CHECK(context->enqueueV2(buffers, stream, nullptr));
  cudaMemcpyAsync(result.data(), buffers[1], sizes[1], cudaMemcpyDeviceToHost, stream);
  CHECK(!cudaStreamSynchronize(stream));
  writeFile(argv[4], result.data(), sizes[1]);

  // Everything goes in the worst order.
  CHECK(context->enqueueV2(buffers, stream, nullptr) && !cudaStreamSynchronize(stream));
  for (void *buffer : buffers) cudaFree(buffer);
  cudaDeviceReset();
  runtime->destroy();
  engine->destroy();
  context->destroy();
}
