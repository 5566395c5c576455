// Removes control flow at build time: an If whose condition is known becomes its branch, and a short Loop its turns.
#include "builder/walk.h"

// Past these, one compiled body is worth more than fusing across turns.
enum { MOST_TURNS = 32, MOST_UNROLLED_OPS = 4096 };

static bool inline_block(ing_walk *walk, const ing_block *block) {
  bool lowered = true;
  walk->depth++;
  for (int i = 0; lowered && i < block->ops.count; i++)
    lowered = ing_walk_op(walk, &block->ops.items[i]) == ING_LOWERED;
  walk->depth--;
  return lowered;
}

ing_outcome ing_inline_if(ing_walk *walk, const ing_operation *op) {
  int64_t condition = 0;
  if (!ing_known_scalar(ing_walk_tensor(walk, op, 0), &condition)) return ING_FOR_HOST;
  const ing_block *branch = op->bodies[!condition];
  if (!inline_block(walk, branch)) return ING_FOR_HOST;
  for (int i = 0; i < op->outputs.count; i++) {
    ing_walk_set(walk, op->outputs.items[i], ing_walk_get(walk, branch->outputs.items[i]));
  }
  return ING_LOWERED;
}

static ing_node *no_rows(ing_graph *graph) {
  return ing_fill(ING_F32, &(ing_shape){1, {ing_dim_const(graph, 0)}}, ing_x_number(graph, ING_F32, 0));
}

ing_node *ing_stack(ing_arena *arena, const ing_node_list *rows, int axis) {
  ing_node **parts = ING_NEW(arena, ing_node *, rows->count);
  for (int i = 0; i < rows->count; i++) parts[i] = ing_unsqueeze(rows->items[i], 1U << axis);
  return ing_concat(axis, rows->count, parts);
}

typedef struct unrolling {
  const ing_block *body;
  int state_count, row_count;
  const ing_item **states;
  ing_node_list *rows;
  int64_t keep_going;
} unrolling;

static bool take_turn(ing_walk *walk, const ing_operation *op, unrolling *loop, int64_t turn) {
  ing_graph *graph = walk->lowerer.graph;
  const int *inputs = loop->body->inputs.items, *outputs = loop->body->outputs.items;
  ing_walk_set(walk, inputs[0], &(ing_item){.node = ing_number(graph, ING_I64, (double)turn)});
  ing_walk_set(walk, inputs[1], &(ing_item){.node = ing_number(graph, ING_BOOL, 1)});
  for (int i = 0; i < loop->state_count; i++) ing_walk_set(walk, inputs[2 + i], loop->states[i]);
  walk->unrolled += loop->body->ops.count + 1;
  if (walk->unrolled > MOST_UNROLLED_OPS || !inline_block(walk, loop->body)) return false;

  for (int i = 0; i < loop->state_count; i++) loop->states[i] = ing_walk_get(walk, outputs[1 + i]);
  for (int i = 0; i < loop->row_count; i++) {
    ing_node *row = ing_walk_get(walk, outputs[1 + loop->state_count + i])->node;
    if (!row) return false;
    ING_PUSH(walk->arena, loop->rows[i], row);
  }
  if (ing_operation_input(op, 1) < 0) return true;
  const ing_node *condition = ing_walk_get(walk, outputs[0])->node;
  return condition && ing_known_scalar(condition, &loop->keep_going);
}

ing_outcome ing_unroll_loop(ing_walk *walk, const ing_operation *op) {
  const ing_node *trips = ing_walk_tensor(walk, op, 0), *condition = ing_walk_tensor(walk, op, 1);
  unrolling loop = {op->bodies[0], op->inputs.count - 2, .keep_going = 1};
  int64_t turns = 0;
  const int fewest = op->row_types ? 1 : 0;  // the host gives declared rows their shape when there is no turn
  if (!trips || !ing_known_scalar(trips, &turns) || turns < fewest || turns > MOST_TURNS) return ING_FOR_HOST;
  if (condition && (!ing_known_scalar(condition, &loop.keep_going) || !loop.keep_going)) return ING_FOR_HOST;
  if (walk->depth == 0) walk->unrolled = 0;
  if (turns * loop.body->ops.count > MOST_UNROLLED_OPS) return ING_FOR_HOST;

  loop.row_count = loop.body->outputs.count - 1 - loop.state_count;
  loop.rows = ING_NEW(walk->arena, ing_node_list, loop.row_count);
  loop.states = ING_NEW(walk->arena, const ing_item *, loop.state_count);
  for (int i = 0; i < loop.state_count; i++) loop.states[i] = ing_walk_get(walk, op->inputs.items[2 + i]);
  for (int64_t turn = 0; turn < turns && loop.keep_going; turn++) {
    if (!take_turn(walk, op, &loop, turn)) return ING_FOR_HOST;
  }

  ing_walk_enter(walk, op);
  for (int i = 0; i < op->outputs.count; i++) {
    const ing_item result =
        i < loop.state_count
            ? *loop.states[i]
            : (ing_item){.node = turns == 0 ? no_rows(walk->lowerer.graph)
                                            : ing_stack(walk->arena, &loop.rows[i - loop.state_count], 0)};
    ing_walk_set(walk, op->outputs.items[i], &result);
  }
  return ING_LOWERED;
}
