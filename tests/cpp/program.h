// What the test programs share. Nothing here, or in them, knows that it is not TensorRT.
#pragma once

#include <NvInfer.h>

#include <fstream>
#include <iostream>
#include <iterator>
#include <vector>

#define CHECK(condition)                                                \
  do {                                                                  \
    if (!(condition)) {                                                 \
      std::cerr << "line " << __LINE__ << ": failed: " #condition "\n"; \
      std::exit(1);                                                     \
    }                                                                   \
  } while (0)

class Logger : public nvinfer1::ILogger {
 public:
  void log(Severity severity, const char *msg) noexcept override {
    if (severity <= Severity::kWARNING) std::cerr << msg << "\n";
    if (severity == Severity::kERROR) lastError = msg;
  }
  std::string lastError;
};

inline std::vector<char> readFile(char const *path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>()};
}

inline void writeFile(char const *path, void const *bytes, size_t size) {
  std::ofstream(path, std::ios::binary).write(static_cast<char const *>(bytes), static_cast<std::streamsize>(size));
}

inline size_t volume(nvinfer1::Dims const &dims) {
  size_t count = 1;
  for (int i = 0; i < dims.nbDims; i++) count *= static_cast<size_t>(dims.d[i]);
  return count;
}
