// A TensorRT 10 program: version_10 MODEL ENGINE INPUT OUTPUT builds, saves, loads, and runs a batch of 3 on a stream.
#include <NvInferPlugin.h>
#include <NvOnnxParser.h>

#include "program.h"

using namespace nvinfer1;

static void build(Logger &logger, char const *modelPath, char const *enginePath) {
  std::unique_ptr<IBuilder> builder(createInferBuilder(logger));
  std::unique_ptr<INetworkDefinition> network(
      builder->createNetworkV2(1U << static_cast<uint32_t>(NetworkDefinitionCreationFlag::kSTRONGLY_TYPED)));
  std::unique_ptr<nvonnxparser::IParser> parser(nvonnxparser::createParser(*network, logger));
  CHECK(parser->parseFromFile(modelPath, static_cast<int32_t>(ILogger::Severity::kWARNING)));

  std::unique_ptr<IBuilderConfig> config(builder->createBuilderConfig());
  config->setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, 1U << 28);
  config->clearFlag(BuilderFlag::kTF32);
  config->setBuilderOptimizationLevel(0);
  IOptimizationProfile *profile = builder->createOptimizationProfile();
  Dims dims = network->getInput(0)->getDimensions();
  for (OptProfileSelector select : {OptProfileSelector::kMIN, OptProfileSelector::kOPT, OptProfileSelector::kMAX}) {
    dims.d[0] = 1 << static_cast<int>(select);
    profile->setDimensions(network->getInput(0)->getName(), select, dims);
  }
  CHECK(config->addOptimizationProfile(profile) == 0);
  std::unique_ptr<IHostMemory> plan(builder->buildSerializedNetwork(*network, *config));
  CHECK(plan);
  writeFile(enginePath, plan->data(), plan->size());
}

int main(int argc, char **argv) {
  CHECK(argc == 5);
  Logger logger;
  CHECK(initLibNvInferPlugins(&logger, ""));
  build(logger, argv[1], argv[2]);

  std::unique_ptr<IRuntime> runtime(createInferRuntime(logger));
  std::vector<char> const plan = readFile(argv[2]);
  std::shared_ptr<ICudaEngine> engine(runtime->deserializeCudaEngine(plan.data(), plan.size()));
  CHECK(engine && engine->getNbIOTensors() == 2);
  char const *inputName = engine->getIOTensorName(0);
  char const *outputName = engine->getIOTensorName(1);
  CHECK(engine->getTensorIOMode(outputName) == TensorIOMode::kOUTPUT);
  CHECK(engine->getProfileShape(inputName, 0, OptProfileSelector::kMAX).d[0] == 4);
  std::unique_ptr<IExecutionContext> context(engine->createExecutionContext());
  Dims dims = engine->getTensorShape(inputName);
  dims.d[0] = 3;
  CHECK(context->setInputShape(inputName, dims) && context->allInputDimensionsSpecified());

  std::vector<char> const input = readFile(argv[3]);
  std::vector<float> output(volume(context->getTensorShape(outputName)));
  size_t const outputBytes = output.size() * sizeof(float);
  void *deviceInput = nullptr;
  void *deviceOutput = nullptr;
  cudaStream_t stream = nullptr;
  CHECK(!cudaMalloc(&deviceInput, input.size()) && !cudaMalloc(&deviceOutput, outputBytes) &&
        !cudaStreamCreate(&stream));
  CHECK(context->setTensorAddress(inputName, deviceInput) && context->setTensorAddress(outputName, deviceOutput));
  cudaMemcpyAsync(deviceInput, input.data(), input.size(), cudaMemcpyHostToDevice, stream);
  CHECK(context->enqueueV3(stream));
  cudaMemcpyAsync(output.data(), deviceOutput, outputBytes, cudaMemcpyDeviceToHost, stream);
  CHECK(!cudaStreamSynchronize(stream));
  writeFile(argv[4], output.data(), outputBytes);
  cudaStreamDestroy(stream);
  cudaFree(deviceInput);
  cudaFree(deviceOutput);
}
