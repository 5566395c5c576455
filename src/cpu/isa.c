// Chooses among the instruction sets, and between their kernels and the plain ones.
#include <strings.h>

#include "cpu/kernels.h"

typedef struct isa {
  const ing_cpu_kernels *kernels;
  bool is_present;
} isa;

ing_status ing_cpu_choose_kernels(const char *name, const ing_cpu_kernels **out_kernels) {
#ifdef __x86_64__
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  const isa best_first[] = {
      {&ing_cpu_kernels_avx512, avx512}, {&ing_cpu_kernels_avx2, avx2}, {&ing_cpu_kernels_portable, true}};
  const char *const names = "avx512, avx2 or portable";
#else
  const isa best_first[] = {{&ing_cpu_kernels_portable, true}};
  const char *const names = "portable";
#endif
  for (int i = 0; i < ING_COUNT_OF(best_first); i++) {
    const isa *candidate = &best_first[i];
    if (name ? strcasecmp(name, candidate->kernels->name) != 0 : !candidate->is_present) {
      continue;
    }
    if (!candidate->is_present) {
      return ing_with_remedy(ing_error(ING_UNSUPPORTED, "this processor lacks the instruction set '%s'", name),
                             "leave the target out, and Ingot uses the best one that it has");
    }
    *out_kernels = candidate->kernels;
    return ING_OK;
  }
  return ing_with_remedy(ing_error(ING_INVALID_ARGUMENT, "'%s' is not a target for the CPU", name), "use %s", names);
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
