// The members of a launch's Params: sizes, divisors, pointers, tensor maps and faults.
#include "cuda/emit.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/launch.h"

#define MEMBER_PREFIX "p.m"

const char *ing_format(ing_launch *launch, const char *format, ...) {
  va_list args;
  va_start(args, format);
  const char *text = ing_arena_vformat(launch->offer->arena, format, args);
  va_end(args);
  return text;
}

void ing_emit(ing_launch *launch, const char *format, ...) {
  va_list args;
  va_start(args, format);
  const char *text = ing_arena_vformat(launch->offer->arena, format, args);
  va_end(args);
  ing_text_append(&launch->source, text, strlen(text));
}

bool ing_has_wide_indices(const ing_launch *launch) { return launch->offer->state->plan->wide; }

static const char *member_name(ing_launch *launch, ing_member wanted) {
  ing_params *params = launch->params;
  int index = 0;
  for (; index < params->members.count; index++) {
    const ing_member *member = &params->members.items[index];
    if (member->kind == wanted.kind && member->dim == wanted.dim && member->dtype == wanted.dtype &&
        member->map == wanted.map && member->fault == wanted.fault && member->memory.written == wanted.memory.written &&
        ing_same_memory(&member->memory, &wanted.memory)) {
      break;
    }
  }
  if (index == params->members.count) {
    ING_PUSH(launch->offer->arena, params->members, wanted);
  }
  return ing_format(launch, MEMBER_PREFIX "%d", index);
}

const ing_member *ing_member_named(const ing_launch *launch, const char *expression) {
  return &launch->params->members.items[strtol(expression + strlen(MEMBER_PREFIX), NULL, 10)];
}

const char *ing_emit_wide_dim(ing_launch *launch, ing_dim dim) {
  if (!ing_dim_is_const(dim)) {
    return member_name(launch, (ing_member){.kind = ING_MEMBER_WIDE_DIM, .type = "ing_i64", .dim = dim});
  }
  const int64_t value = ing_dim_value(dim);
  return value >= 0 ? ing_format(launch, "%" PRId64 "LL", value)
                    : ing_format(launch, "((ing_i64)0x%" PRIx64 "ULL)", (uint64_t)value);
}

const char *ing_emit_dim(ing_launch *launch, ing_dim dim) {
  if (ing_has_wide_indices(launch)) {
    return ing_emit_wide_dim(launch, dim);
  }
  if (!ing_dim_is_const(dim)) {
    return member_name(launch, (ing_member){.kind = ING_MEMBER_DIM, .type = "int", .dim = dim});
  }
  const int value = (int)ing_dim_value(dim);
  return value >= 0 ? ing_format(launch, "%d", value) : ing_format(launch, "(%d - 1)", value + 1);
}

const char *ing_emit_quotient(ing_launch *launch, const char *value, ing_dim divisor) {
  if (ing_dim_upper(divisor) <= 1) {
    return ing_format(launch, "(%s)", value);
  }
  if (ing_has_wide_indices(launch)) {
    const ing_dim positive = ing_dim_max(divisor, ing_dim_const(ing_dim_graph(divisor), 1));
    return ing_format(launch, "((index_t)((ing_u64)(%s) / %s))", value, ing_emit_dim(launch, positive));
  }
  if (ing_dim_is_const(divisor)) {
    return ing_format(launch, "((int)((unsigned)(%s) / %" PRId64 "U))", value, ing_dim_value(divisor));
  }
  const ing_member member = {.kind = ING_MEMBER_DIVISOR, .type = "Divisor", .dim = divisor};
  return ing_format(launch, "ing_quotient(%s, %s)", value, member_name(launch, member));
}

static ing_memory memory_of(const ing_offer *offer, int index, bool written) {
  const ing_buffer *buffer = &offer->schedule->buffers.items[index];
  if (buffer->kind != ING_BUFFER_CONSTANT) {
    return (ing_memory){.buffer = index, .dtype = buffer->dtype, .count = buffer->count, .written = written};
  }
  ing_weights *weights = ING_NEW(offer->arena, ing_weights, 1);
  *weights = (ing_weights){.key = ing_key_add(ing_key_add((ing_key){0}, "as it is", 8), &index, sizeof(index)),
                           .bytes = (size_t)ing_dim_value(buffer->count) * ing_dtype_size(buffer->dtype),
                           .dtype = buffer->dtype,
                           .as_is = buffer->data};
  return (ing_memory){.buffer = -1, .dtype = buffer->dtype, .weights = weights};
}

const char *ing_emit_pointer(ing_launch *launch, const ing_access *access, bool written) {
  const char *type = ing_format(launch, "%sing_storage_%s *", written ? "" : "const ", ing_dtype_suffix(access->dtype));
  return member_name(launch, (ing_member){.kind = ING_MEMBER_POINTER,
                                          .type = type,
                                          .memory = memory_of(launch->offer, access->buffer, written),
                                          .dim = access->offset,
                                          .dtype = access->dtype});
}

const char *ing_emit_weights(ing_launch *launch, const ing_weights *weights) {
  const ing_memory memory = {.buffer = -1,
                             .dtype = weights->dtype,
                             .weights = ing_arena_copy(launch->offer->arena, weights, 1, sizeof(*weights))};
  return member_name(launch, (ing_member){.kind = ING_MEMBER_POINTER, .type = "const char *", .memory = memory});
}

const char *ing_emit_tensor_map(ing_launch *launch, const ing_tensor_map *map, bool written) {
  const ing_member member = {.kind = ING_MEMBER_TENSOR_MAP,
                             .type = "TensorMap",
                             .memory = memory_of(launch->offer, map->buffer, written),
                             .dim = map->offset,
                             .dtype = map->dtype,
                             .map = ing_arena_copy(launch->offer->arena, map, 1, sizeof(*map))};
  return ing_format(launch, "(&%s)", member_name(launch, member));
}

static const char *fault_word(ing_launch *launch) {
  return member_name(launch, (ing_member){.kind = ING_MEMBER_FAULT, .type = "Fault *"});
}

const char *ing_emit_fault(ing_launch *launch, int fault) {
  const char *word = fault_word(launch);
  const ing_member site = {.kind = ING_MEMBER_FAULT_SITE, .type = "ing_u64", .fault = fault};
  return ing_format(launch, "ing_raise(%s, %s)", word, member_name(launch, site));
}

const char *ing_emit_has_faulted(ing_launch *launch) {
  launch->params->reads_fault = true;
  return ing_format(launch, "(%s->site != 0)", fault_word(launch));
}

const char *ing_emit_backwards(ing_launch *launch) {
  launch->params->is_reversible = true;
  return member_name(launch, (ing_member){.kind = ING_MEMBER_BACKWARDS, .type = "int"});
}

void ing_finish_launch(ing_launch *launch) {
  static const int sizes[ING_MEMBER_KIND_COUNT] = {128, 8, 8, 8, 8, 8, 4, 4};
  ing_params *params = launch->params;
  const ing_text body = launch->source;
  launch->source = (ing_text){.arena = body.arena};
  ing_emit(launch, "#define ING_INDEX %s\n#include \"common.cuh\"\n\nstruct Params {\n",
           ing_has_wide_indices(launch) ? "long long" : "int");
  int alignment = 4;
  for (ing_member_kind kind = 0; kind < ING_MEMBER_KIND_COUNT; kind++) {
    for (int i = 0; i < params->members.count; i++) {
      ing_member *member = &params->members.items[i];
      if (member->kind != kind) {
        continue;
      }
      if (params->size == 0 && kind < ING_MEMBER_DIVISOR) {
        alignment = kind == ING_MEMBER_TENSOR_MAP ? 64 : 8;
      }
      member->offset = params->size;
      params->size += sizes[kind];
      ing_emit(launch, "  %s m%d;\n", member->type, i);
    }
  }
  if (params->size == 0) {
    ing_emit(launch, "  int unused;\n");
    params->size = 4;
  }
  params->size = (params->size + alignment - 1) / alignment * alignment;
  ing_emit(launch, "};\nstatic_assert(sizeof(Params) == %d);\n\n", params->size);
  ing_text_append(&launch->source, ing_text_string(&body), body.length);
}
