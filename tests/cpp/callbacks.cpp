// A network made of layers, run with each kind of object that a program can supply. It checks its own results.
#include <cmath>

#include "program.h"

using namespace nvinfer1;

static void *upload(std::vector<float> const &values) {
  void *memory = nullptr;
  CHECK(!cudaMalloc(&memory, values.size() * sizeof(float)));
  cudaMemcpyAsync(memory, values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice, nullptr);
  CHECK(!cudaStreamSynchronize(nullptr));
  return memory;
}

struct Allocator : IGpuAllocator, IOutputAllocator {
  void *allocate(uint64_t size, uint64_t, AllocatorFlags) noexcept override {
    live++;
    return upload(std::vector<float>(size / sizeof(float) + 1));
  }
  bool deallocate(void *memory) noexcept override {
    live--;
    return !cudaFree(memory);
  }
  void *reallocateOutput(char const *, void *, uint64_t size, uint64_t alignment) noexcept override {
    return output = output ? output : allocate(size, alignment, 0);
  }
  void notifyShape(char const *, Dims const &dims) noexcept override { shape = dims; }

  float first() const {
    float value = 0;
    cudaMemcpyAsync(&value, output, sizeof(value), cudaMemcpyDeviceToHost, nullptr);
    CHECK(!cudaStreamSynchronize(nullptr));
    return value;
  }

  int live = 0;
  void *output = nullptr;
  Dims shape{};
};

struct Calibrator : IInt8MinMaxCalibrator {
  int32_t getBatchSize() const noexcept override { return 1; }
  bool getBatch(void *bindings[], char const *names[], int32_t count) noexcept override {
    CHECK(count == 1 && std::string(names[0]) == "x");
    bindings[0] = batch;
    return batches++ < 2;
  }
  void const *readCalibrationCache(size_t &) noexcept override { return nullptr; }
  void writeCalibrationCache(void const *bytes, size_t size) noexcept override {
    cache.assign(static_cast<char const *>(bytes), size);
  }
  void *batch = nullptr;
  int batches = 0;
  std::string cache;
};

struct Observer : IProgressMonitor, IProfiler {
  void phaseStart(char const *, char const *, int32_t) noexcept override { started++; }
  bool stepComplete(char const *, int32_t) noexcept override { return true; }
  void phaseFinish(char const *) noexcept override { finished++; }
  void reportLayerTime(char const *, float) noexcept override { timed++; }
  int started = 0, finished = 0, timed = 0;
};

// On an input of ones, each result is 2 x 3 x 3 x weight + 1.
static void define(INetworkDefinition &network, std::vector<float> const &kernel) {
  ITensor *x = network.addInput("x", DataType::kFLOAT, Dims4{1, 2, 6, 6});
  std::vector<float> const bias(4, 1);
  IConvolutionLayer *conv = network.addConvolutionNd(*x, 4, DimsHW{3, 3}, Weights{DataType::kFLOAT, kernel.data(), 72},
                                                     Weights{DataType::kFLOAT, bias.data(), 4});
  conv->setName("conv");
  CHECK(!conv->outputTypeIsSet(0) && conv->getOutputType(0) == DataType::kFLOAT && !x->getDimensionName(0));
  IPoolingLayer *pool = network.addPoolingNd(*conv->getOutput(0), PoolingType::kMAX, DimsHW{2, 2});
  pool->setStrideNd(DimsHW{2, 2});
  CHECK(pool->getStrideNd().d[1] == 2 && pool->getPoolingType() == PoolingType::kMAX && conv->getNbGroups() == 1);
  IShuffleLayer *flat =
      network.addShuffle(*network.addActivation(*pool->getOutput(0), ActivationType::kRELU)->getOutput(0));
  flat->setFirstTranspose(Permutation{{0, 2, 3, 1}});
  flat->setReshapeDimensions(Dims2{1, -1});
  CHECK(flat->getOutput(0)->getDimensions().d[1] == 16 && network.getLayer(0)->getType() == LayerType::kCONVOLUTION);
  flat->getOutput(0)->setName("y");
  network.markOutput(*flat->getOutput(0));
}

int main() {
  Logger logger;
  Allocator allocator;
  Calibrator calibrator;
  Observer observer;
  calibrator.batch = upload(std::vector<float>(72, 1));
  std::unique_ptr<IBuilder> builder(createInferBuilder(logger));
  builder->setGpuAllocator(&allocator);
  std::unique_ptr<INetworkDefinition> network(builder->createNetworkV2(0));
  define(*network, std::vector<float>(72, 0.5));
  std::unique_ptr<IBuilderConfig> config(builder->createBuilderConfig());
  std::unique_ptr<ITimingCache> cache(config->createTimingCache(nullptr, 0));
  config->setTimingCache(*cache, false);
  config->setBuilderOptimizationLevel(0);
  config->setFlag(BuilderFlag::kINT8);
  config->setInt8Calibrator(&calibrator);
  config->setProgressMonitor(&observer);
  std::unique_ptr<ICudaEngine> engine(builder->buildEngineWithConfig(*network, *config));
  CHECK(engine && calibrator.cache.find("x: 3c01") != std::string::npos);
  CHECK(observer.started > 1 && observer.started == observer.finished);

  std::unique_ptr<IExecutionContext> context(engine->createExecutionContext());
  CHECK(engine->getDeviceMemorySizeV2() > 0 && allocator.live == 1);
  CHECK(!context->enqueueV3(nullptr) && logger.lastError.find("'x' has no address") != std::string::npos);
  CHECK(context->setInputTensorAddress("x", calibrator.batch) && context->setOutputAllocator("y", &allocator));
  CHECK(context->getOutputAllocator("y") == &allocator && !context->getOutputAllocator("x"));
  CHECK(context->enqueueV3(nullptr) && volume(allocator.shape) == 16 && std::fabs(allocator.first() - 10) < 0.1);

  std::unique_ptr<IRefitter> refitter(createInferRefitter(*engine, logger));
  std::vector<float> const smaller(72, 0.25);
  CHECK(!refitter->setNamedWeights("conv KERNEL", {DataType::kINT4, smaller.data(), 72}));
  CHECK(refitter->setNamedWeights("conv KERNEL", {DataType::kFLOAT, smaller.data(), 72}));
  char const *layer = nullptr;
  WeightsRole role{};
  CHECK(refitter->getAll(1, &layer, &role) == 2 && std::string(layer) == "conv" && role == WeightsRole::kKERNEL);
  std::vector<float> const bias(4, 2);
  CHECK(refitter->setWeights(layer, WeightsRole::kBIAS, {DataType::kFLOAT, bias.data(), 4}) &&
        refitter->refitCudaEngine());
  context.reset(engine->createExecutionContext(ExecutionContextAllocationStrategy::kUSER_MANAGED));
  CHECK(allocator.live == 1);
  void *scratch = allocator.allocate(engine->getDeviceMemorySizeV2(), 256, 0);
  context->setDeviceMemoryV2(scratch, engine->getDeviceMemorySizeV2());
  context->setProfiler(&observer);
  void *bindings[] = {calibrator.batch, allocator.output};
  CHECK(context->executeV2(bindings) && std::fabs(allocator.first() - 6.5) < 0.1 && observer.timed > 0);
  std::unique_ptr<IEngineInspector> inspector(engine->createEngineInspector());
  CHECK(std::string(inspector->getEngineInformation(LayerInformationFormat::kJSON)).find("conv") != std::string::npos);
  context.reset();
  for (void *memory : {scratch, allocator.output, calibrator.batch}) cudaFree(memory);
}
