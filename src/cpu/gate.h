// A gate before a product multiplies each image's rows by one vector, as squeeze-and-excite does. It need not touch
// the rows: (x * gate) w = x (gate * w), and a product in pairs scales each depth anyway.
#pragma once

#include "cpu/boxes.h"
#include "cpu/pairs.h"

typedef struct ing_cpu_gate {
  ing_cpu_view rows, vectors;
  int64_t images, image_rows;
  ing_cpu_op *multiply;
} ing_cpu_gate;

// Returns NULL unless the map is a gate that is better applied to these weights, which are packed.
const ing_cpu_gate *ing_cpu_bind_gate(ing_cpu_binder *binder, const ing_task *map, const ing_cpu_panels *panels,
                                      const ing_cpu_pairs *pairs);
// The rows before the gate. Their boxes must not be longer than an image.
ing_cpu_boxes ing_cpu_describe_gated_rows(const ing_cpu_gate *gate);

// Each writes its constant times an image's vector to `out`.
void ing_cpu_gate_factors(const ing_cpu_gate *gate, const ing_cpu_worker *worker, int64_t image,
                          const ing_cpu_pairs *pairs, char *out);
void ing_cpu_gate_weights(const ing_cpu_gate *gate, const ing_cpu_worker *worker, int64_t image,
                          const ing_cpu_panels *panels, const char *packed, char *out);
