// Running programs: queues and bindings. These are the members of ing_backend with the same names.
#pragma once

#include "schedule/backend.h"

ing_status ing_cuda_open_queue(ing_device *device, ing_queue **out_queue);
void ing_cuda_close_queue(ing_queue *queue);
int ing_cuda_take_fault(ing_queue *queue, const ing_program **out_program);

ing_status ing_cuda_bind(ing_queue *queue, const ing_program *program, int segment, const int64_t *symbols,
                         ing_binding **out_binding);
void ing_cuda_unbind(ing_binding *binding);
ing_status ing_cuda_run(ing_binding *binding, void *const *buffers, void *stream, float *step_ms);
