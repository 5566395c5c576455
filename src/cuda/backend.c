// The CUDA back end's table of functions.
#include "cuda/binding.h"
#include "cuda/program.h"

const ing_backend ing_cuda_backend = {
    .open = ing_cuda_open,
    .close = ing_cuda_close,
    .compile = ing_cuda_compile,
    .steps = ing_cuda_steps,
    .open_queue = ing_cuda_open_queue,
    .close_queue = ing_cuda_close_queue,
    .take_fault = ing_cuda_take_fault,
    .bind = ing_cuda_bind,
    .unbind = ing_cuda_unbind,
    .run = ing_cuda_run,
    .allocate = ing_cuda_allocate,
    .release = ing_cuda_release,
    .find_memory = ing_cuda_find_memory,
    .copy = ing_cuda_copy,
    .spread_rows = ing_cuda_spread_rows,
    .create_stream = ing_cuda_create_stream,
    .destroy_stream = ing_cuda_destroy_stream,
    .wait_for_stream = ing_cuda_wait_for_stream,
    .create_event = ing_cuda_create_event,
    .destroy_event = ing_cuda_destroy_event,
    .record_event = ing_cuda_record_event,
    .wait_for_event = ing_cuda_wait_for_event,
    .order_after_event = ing_cuda_order_after_event,
    .time_between = ing_cuda_time_between,
    .is_capturing = ing_cuda_is_capturing,
    .call_within = ing_cuda_call_within,
};
