// Recognises files that people mistake for ONNX models, by their first bytes.
#include "onnx/foreign.h"

#include <string.h>

typedef struct signature {
  size_t offset;
  const char *magic, *what, *remedy;
} signature;

#define EXPORT_FROM_TORCH "load the model in PyTorch and export it with torch.onnx.export"
#define BUILD_FROM_SOURCE "use the ONNX file that it was made from"
#define DOWNLOAD_AGAIN "the download gave a page instead of the file; use the link to the raw file"

static const signature signatures[] = {
    {0, "version https://git-lfs", "a Git LFS pointer", "run `git lfs pull` to fetch the real file"},
    {0, "PK\x03\x04", "a PyTorch checkpoint or another zip archive", EXPORT_FROM_TORCH},
    {0, "\x80\x02", "a PyTorch checkpoint or another pickle", EXPORT_FROM_TORCH},
    {0, "\x80\x04\x95", "a PyTorch checkpoint or another pickle", EXPORT_FROM_TORCH},
    {0, "ptrt", "a TensorRT plan", BUILD_FROM_SOURCE},
    {0, "ftrt", "a TensorRT plan", BUILD_FROM_SOURCE},
    {1, "INGOTEN", "an Ingot engine", "load it as an engine (--loadEngine)"},
    {0, "GGUF", "a GGUF file", "export the original model to ONNX"},
    {0, "\x89HDF", "a Keras or other HDF5 file", "convert it with tf2onnx"},
    {0, "\x1f\x8b", "a gzip archive", "unpack it first"},
    {0, "<!DOCTYPE", "a web page", DOWNLOAD_AGAIN},
    {0, "<!doctype", "a web page", DOWNLOAD_AGAIN},
    {0, "<html", "a web page", DOWNLOAD_AGAIN},
    {4, "TFL3", "a TensorFlow Lite model", "convert it with tf2onnx"},
    {4, "ORTM", "a model in ONNX Runtime's own format", BUILD_FROM_SOURCE},
    {8, "{\"", "a safetensors file, which holds only weights", EXPORT_FROM_TORCH},
};

ing_status ing_onnx_refuse_foreign(ing_onnx_bytes bytes) {
  if (bytes.size == 0) {
    return ing_with_remedy(ing_error(ING_INVALID_MODEL, "the file is empty"), "download or export the model again");
  }
  for (int i = 0; i < ING_COUNT_OF(signatures); i++) {
    const signature *known = &signatures[i];
    const size_t length = strlen(known->magic);
    if (bytes.size >= known->offset + length && memcmp(bytes.data + known->offset, known->magic, length) == 0) {
      ing_status status = ing_error(ING_INVALID_MODEL, "not an ONNX model: this is %s", known->what);
      return ing_with_remedy(status, "%s", known->remedy);
    }
  }
  return ING_OK;
}
