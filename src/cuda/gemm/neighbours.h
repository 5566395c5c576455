// The tasks before and after a GEMM that its kernel can run too.
#pragma once

#include "cuda/gemm/gemm.h"

// The offered task's one write, if nothing but the next task's operands needs it; else NULL.
const ing_access *ing_private_result(const ing_offer *offer);

// Whether two accesses over [rows..., channels] are the same elements in the same order.
bool ing_is_same_matrix(const ing_access *a, const ing_access *b);
// A copy of a task that has an ING_X_RESULT in place of one read. Its slot follows those of the reductions.
ing_task *ing_task_taking_result(ing_arena *arena, const ing_task *task, int read);

// A read over [rows..., channels] as a matrix that can stand in for a, or NULL.
const ing_access *ing_read_as_matrix(ing_arena *arena, const ing_access *read, const ing_access *a);

// The rows task, taking a result in place of one read, if its reductions need nothing else; else NULL.
const ing_task *ing_normalisation_of(ing_arena *arena, const ing_task *rows, int read);
// Defines REDUCTIONS, Reductions and Normalised for such a task.
void ing_emit_normalisation(ing_launch *launch, const ing_task *rows);
// The task after the offered matmul, taking its result, if kernels/gemm_rows.cuh can run that; else NULL.
const ing_task *ing_rows_after(const ing_offer *offer, const ing_gemm *gemm);

// The attention after the offered matmul, if kernels/gemm_heads.cuh can run that; else NULL.
const ing_heads *ing_heads_after(const ing_offer *offer, const ing_gemm *gemm);
int64_t ing_true_column(const ing_heads *heads, int64_t column);
void ing_emit_heads(ing_launch *launch, const ing_heads *heads);

// Makes the offered task, a map or a rows task, the prologue of the matmul after it, if that can be done.
bool ing_absorb_prologue(ing_offer *offer, ing_gemm *gemm);
// The two terms of kernels/gemm_norm.cuh for each column.
const ing_weights *ing_norm_terms(ing_offer *offer, const ing_gemm *gemm);
