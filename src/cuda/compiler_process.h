// NVRTC in a process of its own. Within one process it holds a lock for a fifth of each compilation, so that threads
// stop gaining at five; and a compilation that is no longer wanted cannot be stopped.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "cuda/nvrtc.h"

typedef struct ing_compiler_process {
  pid_t id;  // 0 if there is none
  int socket;
} ing_compiler_process;

// The program lies beside the library. NULL if it is missing.
const char *ing_find_compiler_program(ing_arena *arena);

// Leaves the id 0 if the process cannot be started.
ing_compiler_process ing_start_compiler_process(const char *program, const ing_nvrtc *nvrtc);
// As ing_nvrtc_compile. Returns false, having set nothing, if the process gave no answer.
bool ing_compile_in_process(const ing_compiler_process *process, const char *source, char **out_cubin, size_t *out_size,
                            ing_status *out_status);
// From any thread: makes the process exit, and a call that waits for it return.
void ing_interrupt_compiler_process(const ing_compiler_process *process);
void ing_end_compiler_process(ing_compiler_process *process);

// The other end: answers until the library hangs up. Returns false if it was not the library that started it.
bool ing_serve_compiles(int argc, char **argv);
