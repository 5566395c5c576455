// NVRTC, opened at run time, and the headers that kernels may include.
#pragma once

#include <stddef.h>

#include "base/arena.h"

typedef struct ing_header {
  const char *name, *text;
} ing_header;

// The files of kernels/, and ir/scalar.h. The build embeds them.
extern const ing_header ing_kernel_headers[];
extern const int ing_kernel_header_count;
extern const char ing_kernel_header_digest[];

// X(member, exported name, parameters). Each returns an nvrtcResult.
#define ING_NVRTC_FUNCTIONS(X)                                                                                        \
  X(version, nvrtcVersion, (int *, int *))                                                                            \
  X(arch_count, nvrtcGetNumSupportedArchs, (int *))                                                                   \
  X(archs, nvrtcGetSupportedArchs, (int *))                                                                           \
  X(create, nvrtcCreateProgram, (void **, const char *, const char *, int, const char *const *, const char *const *)) \
  X(destroy, nvrtcDestroyProgram, (void **))                                                                          \
  X(compile, nvrtcCompileProgram, (void *, int, const char *const *))                                                 \
  X(log_size, nvrtcGetProgramLogSize, (void *, size_t *))                                                             \
  X(log, nvrtcGetProgramLog, (void *, char *))                                                                        \
  X(cubin_size, nvrtcGetCUBINSize, (void *, size_t *))                                                                \
  X(cubin, nvrtcGetCUBIN, (void *, char *))

typedef struct ing_nvrtc ing_nvrtc;

// Opens the library at `named`, or else the newest that knows `sm` and whose code the driver can load.
// `driver_version` is as in 12040, or 0 if there is no driver. Raises if there is none.
const ing_nvrtc *ing_open_nvrtc(ing_arena *arena, const char *named, int sm, int driver_version);
const char *ing_nvrtc_path(const ing_nvrtc *nvrtc);
int ing_nvrtc_sm(const ing_nvrtc *nvrtc);

// From any thread. The cubin is on the heap. Source that does not compile is ING_INTERNAL, with the compiler's words.
ing_status ing_nvrtc_compile(const ing_nvrtc *nvrtc, const char *source, char **out_cubin, size_t *out_size);
