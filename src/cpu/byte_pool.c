// Maximum pools of bytes on two spatial axes, whose outputs are bytes too. They never widen their values.
#include "cpu/boxes.h"
#include "cpu/requantizer.h"
#include "schedule/access.h"

#define MOST_TAPS 256
#define MOST_WRITES 2
#define CYCLES_TO_FETCH 20  // a vector of the input, if the core that made it does not pool it too

typedef struct byte_pool_plan {
  const ing_task *task;
  const uint8_t *tables[MOST_WRITES];  // by write, from the maximum as it is stored
  int taker;                           // the write that receives the maxima themselves, or -1
  ing_cpu_look_up *look_up;
  ing_cpu_op *move;
} byte_pool_plan;

typedef struct bound_byte_pool {
  const byte_pool_plan *plan;
  const ing_cpu_narrow_kernels *kernels;
  ing_cpu_view x, outputs[MOST_WRITES];
  ing_cpu_sweep down, across;
  int64_t lines, job_lines, spare_at;
} bound_byte_pool;

// The input positions under an output position that are not padding.
static void find_inputs(const ing_cpu_sweep *sweep, int64_t position, int64_t *out_first, int64_t *out_end) {
  const int64_t start = position * sweep->stride - sweep->padding;
  *out_first = ing_max(start, 0);
  *out_end = ing_min(start + sweep->taps, sweep->inputs);
}

static void pool_line(const bound_byte_pool *pool, const char *image, int64_t y, ing_cpu_block to) {
  const ing_cpu_sweep *across = &pool->across;
  const int64_t room = across->inputs + across->padding - across->taps;
  const int64_t inner_end = ing_min(room / across->stride + 1, across->outputs);
  int64_t top = 0, bottom = 0, left = 0, right = 0;
  find_inputs(&pool->down, y, &top, &bottom);
  for (int64_t x = 0, count = 0; x < across->outputs; x += count) {
    find_inputs(across, x, &left, &right);
    count = right - left == across->taps ? inner_end - x : 1;
    const char *taps[MOST_TAPS];
    int64_t tap_count = 0;
    for (int64_t row = top; row < bottom; row++) {
      for (int64_t col = left; col < right; col++) {
        taps[tap_count++] = image + row * pool->down.distance + col * across->distance;
      }
    }
    pool->kernels->pool_bytes(
        &(ing_cpu_byte_slide){taps, .tap_count = tap_count, .distance = across->stride * across->distance,
                              .positions = count, .channels = pool->x.shape[3],
                              .out = {to.data + x * to.pitch, to.pitch}},
        pool->x.dtype == ING_I8);
  }
}

static void run_byte_pool(const void *state, ing_cpu_worker *worker, int64_t job) {
  const bound_byte_pool *pool = state;
  const byte_pool_plan *plan = pool->plan;
  const int64_t length = pool->across.outputs, channels = pool->x.shape[3];
  const ing_cpu_block spare = {worker->scratch + pool->spare_at, channels, 1};
  for (int64_t line = job * pool->job_lines; line < ing_min((job + 1) * pool->job_lines, pool->lines); line++) {
    const int64_t item = line / pool->down.outputs, y = line % pool->down.outputs;
    ing_cpu_block to[MOST_WRITES] = {{0}};
    for (int i = 0; i < plan->task->writes.count; i++) {
      const ing_cpu_view *out = &pool->outputs[i];
      to[i] = (ing_cpu_block){ing_cpu_address(worker, out) + item * out->strides[0] + y * out->strides[1],
                              out->strides[2], out->strides[3]};
    }
    const ing_cpu_block maxima = plan->taker >= 0 ? to[plan->taker] : (ing_cpu_block){worker->scratch, channels, 1};
    pool_line(pool, ing_cpu_address(worker, &pool->x) + item * pool->x.strides[0], y, maxima);
    for (int i = 0; i < plan->task->writes.count; i++) {
      if (i != plan->taker) {
        plan->look_up(plan->tables[i], to[i].step == 1 ? to[i] : spare, maxima, length, channels);
        ing_cpu_copy(plan->move, to[i], spare, to[i].step == 1 ? 0 : length, channels);
      }
    }
  }
}

static void bind_byte_pool(ing_cpu_binder *binder, const void *state) {
  const byte_pool_plan *plan = state;
  const ing_task *task = plan->task;
  bound_byte_pool *pool = ING_NEW(binder->arena, bound_byte_pool, 1);
  *pool = (bound_byte_pool){plan, binder->kernels->narrow, ing_cpu_bind_view(binder, &task->operands.items[0])};
  for (int i = 0; i < task->writes.count; i++) {
    pool->outputs[i] = ing_cpu_bind_view(binder, &task->writes.items[i].to);
  }
  ing_cpu_sweep sweeps[3];
  ing_cpu_find_sweeps(binder, task, &pool->x, sweeps);
  pool->down = sweeps[1];
  pool->across = sweeps[2];
  pool->lines = sweeps[0].outputs * pool->down.outputs;
  const double cycles = (double)pool->lines *
                        (double)(pool->across.outputs * (pool->down.taps * pool->across.taps +
                                                         CYCLES_TO_FETCH * pool->down.stride * pool->across.stride)) *
                        (double)ing_divide_up(pool->x.shape[3], 4 * binder->kernels->lanes);
  if (cycles > 0) {
    int64_t used = 0;
    ing_cpu_reserve(binder, &used, pool->across.outputs * pool->x.shape[3]);
    pool->spare_at = ing_cpu_reserve(binder, &used, pool->across.outputs * pool->x.shape[3]);
    pool->job_lines = ing_divide_up(pool->lines, ing_cpu_job_target(binder, cycles));
    ing_cpu_add_phase(binder, (ing_cpu_phase){run_byte_pool, pool, ing_divide_up(pool->lines, pool->job_lines)},
                      cycles);
  }
}

static bool suits_byte_pool(const ing_task *task) {
  const ing_window *window = &task->window;
  if (task->kind != ING_TASK_WINDOW || task->reducer != ING_REDUCE_MAX || window->rank != 2 ||
      task->writes.count > MOST_WRITES) {
    return false;
  }
  const ing_access *x = &task->operands.items[0];
  return (x->dtype == ING_U8 || x->dtype == ING_I8) && ing_access_is_dense(x, 3) && window->dilations[0] == 1 &&
         window->dilations[1] == 1 && window->kernel[0] <= MOST_TAPS / window->kernel[1];
}

ing_cpu_step ing_cpu_plan_byte_pool(ing_cpu_planner *planner, const ing_task *task) {
  if (!suits_byte_pool(task)) {
    return (ing_cpu_step){0};
  }
  int32_t values[ING_CPU_CODES];
  for (int code = 0; code < ING_CPU_CODES; code++) {
    values[code] = task->operands.items[0].dtype == ING_I8 ? (int8_t)code : code;
  }
  byte_pool_plan plan = {task, .taker = -1,
                         .look_up = planner->kernels->narrow->find_look_up(planner->kernels->extensions),
                         .move = ing_cpu_find_copy(planner->kernels, ING_U8, ING_U8)};
  const ing_expr *maximum = ing_x_result(planner->schedule->graph, 0, ING_I32);
  for (int i = 0; i < task->writes.count; i++) {
    const uint8_t *table = plan.tables[i] =
        ing_cpu_tabulate_write(planner->arena, &task->writes.items[i], maximum, values);
    if (!table) {
      return (ing_cpu_step){0};
    }
    const bool takes = table[0] == 0 && ing_cpu_only_flips(table) && ing_access_is_dense(&task->writes.items[i].to, 3);
    plan.taker = takes ? i : plan.taker;
  }
  ing_cpu_use(planner, &task->operands.items[0]);
  return ing_cpu_make_step(planner, bind_byte_pool, ing_arena_copy(planner->arena, &plan, 1, sizeof plan), "pool_i8");
}
