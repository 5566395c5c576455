// TensorRT's enumerations, with the numbers of TensorRT 10.
#pragma once

#include <cstdint>

namespace nvinfer1 {

// clang-format off
enum class ActivationType : int32_t { kRELU, kSIGMOID, kTANH, kLEAKY_RELU, kELU, kSELU, kSOFTSIGN, kSOFTPLUS, kCLIP,
  kHARD_SIGMOID, kSCALED_TANH, kTHRESHOLDED_RELU, kGELU_ERF, kGELU_TANH };
enum class CalibrationAlgoType : int32_t { kLEGACY_CALIBRATION, kENTROPY_CALIBRATION, kENTROPY_CALIBRATION_2,
  kMINMAX_CALIBRATION };
enum class DataType : int32_t { kFLOAT, kHALF, kINT8, kINT32, kBOOL, kUINT8, kFP8, kBF16, kINT64, kINT4, kFP4, kE8M0 };
enum class DeviceType : int32_t { kGPU, kDLA };
enum class ElementWiseOperation : int32_t { kSUM, kPROD, kMAX, kMIN, kSUB, kDIV, kPOW, kFLOOR_DIV, kAND, kOR, kXOR,
  kEQUAL, kGREATER, kLESS };
enum class EngineCapability : int32_t { kSTANDARD, kSAFETY, kDLA_STANDALONE };
enum class ExecutionContextAllocationStrategy : int32_t { kSTATIC, kON_PROFILE_CHANGE, kUSER_MANAGED };
enum class GatherMode : int32_t { kDEFAULT, kELEMENT, kND };
enum class HardwareCompatibilityLevel : int32_t { kNONE, kAMPERE_PLUS, kSAME_COMPUTE_CAPABILITY };
enum class InterpolationMode : int32_t { kNEAREST, kLINEAR, kCUBIC };
enum class LayerInformationFormat : int32_t { kONELINE, kJSON };
enum class LayerType : int32_t { kCONVOLUTION, kCAST, kACTIVATION, kPOOLING, kLRN, kSCALE, kSOFTMAX, kDECONVOLUTION,
  kCONCATENATION, kELEMENTWISE, kPLUGIN, kUNARY, kPADDING, kSHUFFLE, kREDUCE, kTOPK, kGATHER, kMATRIX_MULTIPLY,
  kRAGGED_SOFTMAX, kCONSTANT, kIDENTITY, kPLUGIN_V2, kSLICE, kSHAPE, kPARAMETRIC_RELU, kRESIZE, kTRIP_LIMIT,
  kRECURRENCE, kITERATOR, kLOOP_OUTPUT, kSELECT, kFILL, kQUANTIZE, kDEQUANTIZE, kCONDITION, kCONDITIONAL_INPUT,
  kCONDITIONAL_OUTPUT, kSCATTER, kEINSUM, kASSERTION, kONE_HOT, kNON_ZERO, kGRID_SAMPLE, kNMS, kREVERSE_SEQUENCE,
  kNORMALIZATION, kPLUGIN_V3, kSQUEEZE, kUNSQUEEZE };
enum class MatrixOperation : int32_t { kNONE, kTRANSPOSE, kVECTOR };
enum class MemoryPoolType : int32_t { kWORKSPACE, kDLA_MANAGED_SRAM, kDLA_LOCAL_DRAM, kDLA_GLOBAL_DRAM, kTACTIC_DRAM,
  kTACTIC_SHARED_MEMORY };
enum class PaddingMode : int32_t { kEXPLICIT_ROUND_DOWN, kEXPLICIT_ROUND_UP, kSAME_UPPER, kSAME_LOWER };
enum class PoolingType : int32_t { kMAX, kAVERAGE, kMAX_AVERAGE_BLEND };
enum class PreviewFeature : int32_t { kPROFILE_SHARING_0806, kALIASED_PLUGIN_IO_10_03 };
enum class ProfilingVerbosity : int32_t { kLAYER_NAMES_ONLY, kNONE, kDETAILED };
enum class QuantizationFlag : int32_t { kCALIBRATE_BEFORE_FUSION };
enum class ReduceOperation : int32_t { kSUM, kPROD, kMAX, kMIN, kAVG };
enum class ResizeCoordinateTransformation : int32_t { kALIGN_CORNERS, kASYMMETRIC, kHALF_PIXEL };
enum class ResizeRoundMode : int32_t { kHALF_UP, kHALF_DOWN, kFLOOR, kCEIL };
enum class ResizeSelector : int32_t { kFORMULA, kUPPER };
enum class SampleMode : int32_t { kSTRICT_BOUNDS, kWRAP, kCLAMP, kFILL, kREFLECT };
enum class ScaleMode : int32_t { kUNIFORM, kCHANNEL, kELEMENTWISE };
enum class TacticSource : int32_t { kCUBLAS, kCUBLAS_LT, kCUDNN, kEDGE_MASK_CONVOLUTIONS, kJIT_CONVOLUTIONS };
enum class TensorFormat : int32_t { kLINEAR, kCHW2, kHWC8, kCHW4, kCHW16, kCHW32, kDHWC8, kCDHW32, kHWC, kDLA_LINEAR,
  kDLA_HWC4, kHWC16, kDHWC };
enum class TensorIOMode : int32_t { kNONE, kINPUT, kOUTPUT };
enum class TensorLocation : int32_t { kDEVICE, kHOST };
enum class TopKOperation : int32_t { kMAX, kMIN };
enum class UnaryOperation : int32_t { kEXP, kLOG, kSQRT, kRECIP, kABS, kNEG, kSIN, kCOS, kTAN, kSINH, kCOSH, kASIN,
  kACOS, kATAN, kASINH, kACOSH, kATANH, kCEIL, kFLOOR, kERF, kNOT, kSIGN, kROUND, kISINF, kISNAN };
enum class WeightsRole : int32_t { kKERNEL, kBIAS, kSHIFT, kSCALE, kCONSTANT, kANY };
#ifdef INGOT_TENSORRT_8
enum class NetworkDefinitionCreationFlag : int32_t { kEXPLICIT_BATCH, kEXPLICIT_PRECISION };
using ResizeMode = InterpolationMode;
using SliceMode = SampleMode;
#else
enum class NetworkDefinitionCreationFlag : int32_t { kEXPLICIT_BATCH, kSTRONGLY_TYPED };
#endif
enum class BuilderFlag : int32_t { kFP16, kINT8, kDEBUG, kGPU_FALLBACK, kREFIT, kDISABLE_TIMING_CACHE, kTF32,
  kSPARSE_WEIGHTS, kSAFETY_SCOPE, kOBEY_PRECISION_CONSTRAINTS, kPREFER_PRECISION_CONSTRAINTS, kDIRECT_IO,
  kREJECT_EMPTY_ALGORITHMS, kVERSION_COMPATIBLE, kEXCLUDE_LEAN_RUNTIME, kFP8, kERROR_ON_TIMING_CACHE_MISS, kBF16,
  kDISABLE_COMPILATION_CACHE, kSTRIP_PLAN, kREFIT_IDENTICAL, kWEIGHT_STREAMING, kINT4, kREFIT_INDIVIDUAL, kSTRICT_NANS,
  kMONITOR_MEMORY, kFP4, kEDITABLE_TIMING_CACHE,
#ifdef INGOT_TENSORRT_8
  kSTRICT_TYPES = kPREFER_PRECISION_CONSTRAINTS,
#endif
};
enum class OptProfileSelector : int32_t { kMIN, kOPT, kMAX };
// clang-format on

using BuilderFlags = uint32_t;
using NetworkDefinitionCreationFlags = uint32_t;
using TacticSources = uint32_t;
using TensorFormats = uint32_t;

}  // namespace nvinfer1
