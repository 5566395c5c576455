// Chooses among the instruction sets, and between their kernels and the plain ones.
#include <strings.h>

#include "cpu/kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

// Features that only the choice of an instruction set depends on, beside the extensions.
enum { AVX2 = 1 << 8, AVX512 = 1 << 9, AVX_VNNI = 1 << 10 };

typedef struct isa {
  const char *name;
  const ing_cpu_kernels *kernels;
  unsigned needs;
  unsigned uses, may_use;  // extensions; the latter only where the processor has them
} isa;

#if defined(__x86_64__)
#define AVX512_EXTENSIONS (ING_CPU_DOT | ING_CPU_BF16 | ING_CPU_BYTE_PERMUTES)
#define NAMES "amx, avx512, avx512bw, avxvnni, avx2 or portable"
static const isa best_first[] = {
    {"amx", &ing_cpu_kernels_avx512, AVX512 | ING_CPU_TILES, ING_CPU_TILES, AVX512_EXTENSIONS},
    {"avx512", &ing_cpu_kernels_avx512, AVX512, 0, AVX512_EXTENSIONS},
    {"avx512bw", &ing_cpu_kernels_avx512, AVX512},
    {"avxvnni", &ing_cpu_kernels_avx2, AVX2 | AVX_VNNI, ING_CPU_DOT},
    {"avx2", &ing_cpu_kernels_avx2, AVX2},
    {"portable", &ing_cpu_kernels_portable}};

// Whether the processor has AMX for bytes and for bfloat16, and the system can save its tiles.
static bool has_tiles(void) {
  enum { BF16_TILES_AND_BYTES = 1 << 22 | 1 << 24 | 1 << 25, TILE_STATE = 3 << 17 };
  unsigned a = 0, b = 0, c = 0, d = 0;
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || (d & BF16_TILES_AND_BYTES) != BF16_TILES_AND_BYTES) {
    return false;
  }
  __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
  return (a & TILE_STATE) == TILE_STATE;
}

static unsigned find_features(void) {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2")) {
    return 0;
  }
  unsigned a = 0, b = 0, c = 0, d = 0;
  const unsigned narrower = AVX2 | (__get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & 1 << 4) ? AVX_VNNI : 0);
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl")) {
    return narrower;
  }
  return narrower | AVX512 | (__builtin_cpu_supports("avx512vnni") ? ING_CPU_DOT : 0) |
         (__builtin_cpu_supports("avx512bf16") ? ING_CPU_BF16 : 0) |
         (__builtin_cpu_supports("avx512vbmi") ? ING_CPU_BYTE_PERMUTES : 0) | (has_tiles() ? ING_CPU_TILES : 0);
}

bool ing_cpu_claim_tiles(void) {
  enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };  // ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA
  return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#else
#if defined(__aarch64__)
#define NAMES "neondot, neon or portable"
static const isa best_first[] = {{"neondot", &ing_cpu_kernels_portable, ING_CPU_DOT, ING_CPU_DOT},
                                 {"neon", &ing_cpu_kernels_portable},
                                 {"portable", &ing_cpu_kernels_portable}};
static unsigned find_features(void) { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? ING_CPU_DOT : 0; }
#else
#define NAMES "portable"
static const isa best_first[] = {{"portable", &ing_cpu_kernels_portable}};
static unsigned find_features(void) { return 0; }
#endif

bool ing_cpu_claim_tiles(void) { return false; }
#endif

ing_status ing_cpu_choose_kernels(const char *name, ing_cpu_kernels *out_kernels) {
  const unsigned features = find_features();
  for (int i = 0; i < ING_COUNT_OF(best_first); i++) {
    const isa *candidate = &best_first[i];
    const bool is_present = (candidate->needs & ~features) == 0;
    if (name ? strcasecmp(name, candidate->name) != 0 : !is_present) {
      continue;
    }
    if (!is_present) {
      return ing_with_remedy(ing_error(ING_UNSUPPORTED, "this processor lacks the instruction set '%s'", name),
                             "leave the target out, and Ingot uses the best one that it has");
    }
    *out_kernels = *candidate->kernels;
    out_kernels->name = candidate->name;
    out_kernels->extensions = candidate->uses | (candidate->may_use & features);
    return ING_OK;
  }
  return ing_with_remedy(ing_error(ING_INVALID_ARGUMENT, "'%s' is not a target for the CPU", name), "use " NAMES);
}

bool ing_cpu_has_spare_adders(void) {
#ifdef __x86_64__
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

ing_cpu_op *ing_cpu_find_op(const ing_cpu_kernels *kernels, ing_expr_op op, ing_dtype dtype) {
  ing_cpu_op *fast = kernels->find_op(op, dtype);
  return fast ? fast : ing_cpu_plain_op(op, dtype);
}

ing_cpu_op *ing_cpu_find_cast(const ing_cpu_kernels *kernels, ing_dtype target, ing_dtype source) {
  ing_cpu_op *fast = kernels->find_cast(target, source);
  return fast ? fast : ing_cpu_plain_cast(target, source);
}

ing_cpu_op *ing_cpu_find_copy(const ing_cpu_kernels *kernels, ing_dtype to, ing_dtype from) {
  ing_cpu_op *fast = kernels->find_copy(to, from);
  return fast ? fast : ing_cpu_plain_copy(to, from);
}
