// A stage is a run of a block's operations, compiled as one program for what is known of the values that it reads.
//
// Most models are one stage. A stage ends early at an operation that the host must perform, or that cannot be lowered
// until the values before it exist; the rest is then compiled during the run.
#pragma once

#include "builder/flow.h"
#include "engine/device.h"
#include "engine/options.h"
#include "ops/lower.h"
#include "schedule/backend.h"

// An integer tensor of at most this many elements can pass between stages as numbers on the host.
#define ING_MAX_KNOWN 16

// A value that a stage reads, and what the stage assumes of it. Each dimension is a constant or a bare symbol.
typedef struct ing_import {
  int slot;
  ingot_kind kind;
  ing_dtype dtype;  // this and the rest are for tensors
  ing_shape shape;
  const ing_dim *elements;  // if the host supplies them
  const void *value;        // if the stage is made for these very bytes
  int input_index;          // otherwise, the program's input
  bool as_data;             // as the importer was told
} ing_import;

typedef enum ing_export_kind {
  ING_EXPORT_OUTPUT,    // the program's output `index`
  ING_EXPORT_IMPORT,    // import `index`, unchanged
  ING_EXPORT_ELEMENTS,  // worked out on the host
  ING_EXPORT_SEQUENCE,  // of the next `index` exports, which have no slots
  ING_EXPORT_NOTHING,
} ing_export_kind;

typedef struct ing_export {
  ing_export_kind kind;
  int slot;  // or -1
  int index;
  int output_index;  // the model's output that it may be written straight into, or -1
  ing_dtype dtype;
  ing_shape shape;
  ingot_layout layout;
  const ing_expr *const *elements;
} ing_export;

typedef struct ing_stage {
  ing_references references;
  ing_arena *arena;
  struct ing_stage *next;  // in the engine's list of those that start at the same place
  int end;                 // the first operation that it does not cover
  bool host_follows;       // the host performs that operation; otherwise another stage starts there
  ING_LIST(ing_import) imports;
  ING_LIST(ing_export) exports;
  ing_slots drops;  // made before the stage, and not read after it

  ing_graph *graph;
  ing_store *own_store;    // goes with the stage; or NULL
  bool has_work;           // for the device
  ing_schedule *schedule;  // NULL without work, and on the reference device
  ing_program *program;
  ing_packed_list packed;  // that the program uses
  ingot_step *steps;       // at the typical shapes
  const ing_step *program_steps;
  int step_count;
} ing_stage;

// Says what a stage may assume of the values that were made before it.
typedef struct ing_importer {
  // Called before the first import into each new graph.
  void (*begin)(void *user, ing_graph *graph);
  // Fills in everything but `input_index`; `slot` is set. With `as_data`, the elements are of no use at build time.
  void (*describe)(void *user, ing_import *import, ing_need need, bool as_data);
  void *user;
  bool has_values;        // so that it can meet needs
  bool takes_all_inputs;  // of the block, first and in order, whether or not they are read
} ing_importer;

typedef struct ing_stage_request {
  const ing_flow *flow;
  const ing_block *block;
  int start;
  ing_importer importer;
  ingot_device *device;
  const ingot_options *options;
  ing_store *store;
  const ing_log *log;
  bool lower_only;                 // the stage cannot be run
  bool assumes_nothing;            // see ing_graph's may_assume
  double started;                  // when the profile's build began, by ing_seconds; 0 during a run
  const ing_packed_table *packed;  // the engine's
} ing_stage_request;

ing_status ing_compile_stage(const ing_stage_request *request, ing_stage **out_stage);
void ing_stage_release(ing_stage *stage);  // takes NULL

// The first part of compiling: sets the stage's end, imports, exports, drops and graph. Raises.
void ing_lower_stage(ing_stage *stage, const ing_stage_request *request);
