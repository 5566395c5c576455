// Ingot's plugin operators are built in and found by their ONNX names, so there is nothing to load.
#pragma once

#include "NvInfer.h"

inline bool initLibNvInferPlugins(void * /*logger*/, char const * /*libNamespace*/) { return true; }
