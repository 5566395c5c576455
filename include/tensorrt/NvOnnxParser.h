// TensorRT's ONNX parser, which adds a model's nodes to a network.
#pragma once

#include <deque>

#include "NvInfer.h"

namespace nvonnxparser {

// clang-format off
enum class ErrorCode : int { kSUCCESS, kINTERNAL_ERROR, kMEM_ALLOC_FAILED, kMODEL_DESERIALIZE_FAILED, kINVALID_VALUE,
  kINVALID_GRAPH, kINVALID_NODE, kUNSUPPORTED_GRAPH, kUNSUPPORTED_NODE, kUNSUPPORTED_NODE_ATTR, kUNSUPPORTED_NODE_INPUT,
  kUNSUPPORTED_NODE_DATATYPE, kUNSUPPORTED_NODE_DYNAMIC, kUNSUPPORTED_NODE_SHAPE, kREFIT_FAILED };
// clang-format on
enum class OnnxParserFlag : int32_t { kNATIVE_INSTANCENORM };
using OnnxParserFlags = uint32_t;

// desc() has the cause, the node if there is one, and the remedy.
class IParserError {
 public:
  IParserError(ErrorCode code, char const *description) : mCode(code), mDescription(description) {}
  ErrorCode code() const { return mCode; }
  char const *desc() const { return mDescription.c_str(); }
  char const *file() const { return ""; }
  int line() const { return 0; }
  char const *func() const { return "parse"; }
  int node() const { return -1; }

 private:
  ErrorCode mCode;
  std::string mDescription;
};

class IParser : public nvinfer1::detail::Object, public nvinfer1::detail::Flags<OnnxParserFlag> {
 public:
  IParser(nvinfer1::INetworkDefinition &network, nvinfer1::ILogger &logger) : Object(&logger), mNetwork(network) {}

  // `modelPath` is the model's file, beside which external weights lie.
  bool parse(void const *model, size_t size, char const *modelPath = nullptr) noexcept {
    ingot_model *parsed = nullptr;
    ingot_error *error = ingot_model_parse(model, size, modelPath, &parsed);
    return finish(error, parsed);
  }
  bool parseFromFile(char const *path, int /*verbosity*/) noexcept {
    ingot_model *parsed = nullptr;
    ingot_error *error = ingot_model_open(path, &parsed);
    return finish(error, parsed);
  }
  bool supportsOperator(char const *opName) const noexcept { return opName && ingot_network_supports(opName); }

  int getNbErrors() const noexcept { return static_cast<int>(mErrors.size()); }
  IParserError const *getError(int index) const noexcept {
    return index >= 0 && index < getNbErrors() ? &mErrors[static_cast<size_t>(index)] : nullptr;
  }
  void clearErrors() noexcept { mErrors.clear(); }

 private:
  bool finish(ingot_error *error, ingot_model *model) {
    if (!error) error = ingot_network_import(mNetwork.handle(), model);
    ingot_model_destroy(model);
    if (!error) return true;
    std::string description = ingot_error_message(error);
    if (char const *remedy = ingot_error_remedy(error)) description += std::string("\n  fix: ") + remedy;
    mErrors.emplace_back(static_cast<ErrorCode>(ingot_trt_parser_code(ingot_error_code(error))), description.c_str());
    return ok(error);
  }

  nvinfer1::INetworkDefinition &mNetwork;
  std::deque<IParserError> mErrors;
};

inline IParser *createParser(nvinfer1::INetworkDefinition &network, nvinfer1::ILogger &logger) noexcept {
  return new (std::nothrow) IParser(network, logger);
}

}  // namespace nvonnxparser
