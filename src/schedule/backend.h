// What a device must do to run schedules.
//
//   device    one CPU or GPU; shared by threads
//   program   a compiled schedule with its weights; immutable, shared by threads
//   queue     what one context needs for itself: worker threads, a fault word
//   binding   one segment of a program on one queue, for one set of symbol values
#pragma once

#include "base/log.h"
#include "base/store.h"
#include "schedule/schedule.h"

typedef struct ing_backend ing_backend;
typedef struct ing_program ing_program;
typedef struct ing_queue ing_queue;
typedef struct ing_binding ing_binding;

// The start of each back end's own device object.
typedef struct ing_device {
  const ing_backend *backend;
  char name[128];
  bool is_host;                              // its addresses are host addresses, and its runs end before they return
  bool can_run;                              // false for a GPU that is only a target
  size_t memory_bytes;                       //
  double peak_flops, peak_bytes_per_second;  // for rooflines; 0 if not known
  ing_schedule_traits traits;
  ing_key packing;  // of the host: packed weights that were saved under the same key suit it
} ing_device;

typedef struct ing_device_options {
  int index;           // of the GPU
  int threads;         // CPU; 0 is all that the process may use
  const char *target;  // a GPU that need not be present ("sm_90"), or a CPU instruction set ("avx2"); or NULL
} ing_device_options;

// Weights in the form in which the host's kernels read them, under a key that says what they were made from, and how.
typedef struct ing_packed {
  ing_key key;
  ing_blob content;
} ing_packed;

typedef ING_LIST(ing_packed) ing_packed_list;

typedef struct ing_packed_table {
  ing_table items;  // by key
  bool came_with_file;
} ing_packed_table;

typedef struct ing_compile_options {
  bool allow_tf32;
  int effort;               // 0 to 5; at 0 nothing is timed, and the cost model chooses
  size_t workspace_limit;   // on the scratch memory of one task; 0 for none
  int timing_runs;          // behind a candidate's final time
  bool requires_timings;    // what the store has no times for is an error
  unsigned tactic_sources;  // ingot_tactic_source bits
  double started;  // when the build began, by ing_seconds, if the time for tuning is shared with other stages; or 0
  bool is_one_of_stages;
  ing_store *store;
  const ing_log *log;
  const ing_packed_table
      *packed;                  // what the program may use instead of making its own; it outlives the program. Or NULL
  ing_packed_list *out_packed;  // receives, in the schedule's arena, all that the program uses. Or NULL
} ing_compile_options;

// A step is what a program runs as a unit, and what a profile lists.
typedef struct ing_step {
  int first_task, end_task;
  const char *kernel;  // spells out its parameters: "gemm_f16_64x128x64__sm90"
} ing_step;

typedef enum ing_copy_kind { ING_COPY_TO_DEVICE, ING_COPY_TO_HOST, ING_COPY_ON_DEVICE } ing_copy_kind;

// Streams and events are the device's own handles (CUstream, CUevent); a NULL stream is the default one.
struct ing_backend {
  ing_status (*open)(const ing_device_options *options, ing_device **out_device);
  void (*close)(ing_device *device);

  // Raises in the schedule's arena, which also owns the program: destroying it frees the weights and the code.
  ing_program *(*compile)(ing_device *device, ing_schedule *schedule, const ing_compile_options *options);
  const ing_step *(*steps)(const ing_program *program, int *out_count);

  ing_status (*open_queue)(ing_device *device, ing_queue **out_queue);
  void (*close_queue)(ing_queue *queue);
  // Returns and clears the first fault that finished work has raised, or -1. It does not wait.
  int (*take_fault)(ing_queue *queue, const ing_program **out_program);

  ing_status (*bind)(ing_queue *queue, const ing_program *program, int segment, const int64_t *symbols,
                     ing_binding **out_binding);
  void (*unbind)(ing_binding *binding);
  // `buffers` holds an address for each buffer but the constants; they may change between runs. After a binding's
  // first runs this allocates nothing. With `step_ms`, it waits, and sets the time of each of the segment's steps.
  ing_status (*run)(ing_binding *binding, void *const *buffers, void *stream, float *step_ms);

  ing_status (*allocate)(ing_device *device, size_t bytes, bool pinned_host, void **out_memory);
  void (*release)(ing_device *device, void *memory, bool pinned_host);
  // Whether the device knows the address, and if so the bytes left in its allocation; else whether it reaches ordinary
  // host memory. NULL for the host itself.
  bool (*find_memory)(ing_device *device, const void *address, size_t *out_bytes, bool *out_reaches_host);
  ing_status (*copy)(ing_device *device, ing_copy_kind kind, void *to, const void *from, size_t bytes, void *stream);
  // Optional: spreads dense rows on the device `pitch` bytes apart, in one call. It may decline a pitch by failing.
  ing_status (*spread_rows)(ing_device *device, void *to, size_t pitch, const void *from, size_t width, size_t rows,
                            void *stream);

  ing_status (*create_stream)(ing_device *device, void **out_stream);
  void (*destroy_stream)(ing_device *device, void *stream);
  ing_status (*wait_for_stream)(ing_device *device, void *stream);
  ing_status (*create_event)(ing_device *device, bool spin, void **out_event);
  void (*destroy_event)(ing_device *device, void *event);
  ing_status (*record_event)(ing_device *device, void *event, void *stream);
  ing_status (*wait_for_event)(ing_device *device, void *event);
  ing_status (*order_after_event)(ing_device *device, void *stream, void *event);
  ing_status (*time_between)(ing_device *device, void *start, void *end, float *out_ms);

  // Of a GPU: whether work on the stream is being recorded into a graph instead of run.
  ing_status (*is_capturing)(ing_device *device, void *stream, bool *out_is_capturing);
  // Of a GPU: calls `body` with the device's context current.
  ing_status (*call_within)(ing_device *device, ing_status (*body)(void *state), void *state);
};

extern const ing_backend ing_cpu_backend, ing_cuda_backend;

// Whether the machine has an NVIDIA GPU, usable or not. Starts no CUDA context.
bool ing_cuda_is_present(void);
