// Statuses, arenas, tables, text, files and the parallel loop.
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/parallel.h"
#include "base/table.h"
#include "base/text.h"
#include "unit.h"

static ing_status in_arena(void (*body)(void *arena)) {
  ing_arena *arena = NULL;
  ING_TRY(ing_arena_create(&arena));
  ing_status status = ing_catch(arena, body, arena);
  ing_arena_destroy(arena);
  return status;
}

TEST(status_gains_context) {
  ing_status status = ing_with_remedy(ing_with_context(ing_error(ING_LIMIT, "rank %d", 13), "node '%s'", "a"), "fix");
  assert_string_equal(ing_status_remedy(status), "fix");
  assert_fails(status, ING_LIMIT, "node 'a': rank 13");
  assert_null(ing_with_context(ING_OK, "unused"));
  assert_fails(ing_with_context(ing_out_of_memory(), "unused"), ING_OUT_OF_MEMORY, "out of memory");
}

static void overflow(void *arena) { ing_arena_alloc(arena, SIZE_MAX / 2, 4); }

static void catch_then_raise(void *arena) {
  assert_fails(ing_catch(arena, overflow, arena), ING_OUT_OF_MEMORY, "out of memory");
  ing_raise(arena, ing_error(ING_INTERNAL, "outer"));
}

TEST(catches_nest) { assert_fails(in_arena(catch_then_raise), ING_INTERNAL, "outer"); }

static void fill_containers(void *arena) {
  ing_table table = {.arena = arena};
  ing_text text = {.arena = arena};
  ING_LIST(int) list = {0};
  for (int i = 0; i < 5000; i++) {
    char *block = ing_arena_alloc(arena, (size_t)i, 5);
    assert_int_equal((uintptr_t)block % (i * 5 >= 256 ? 64 : 16), 0);
    *ing_table_slot(&table, &i, sizeof i) = ing_arena_format(arena, "%04d", i);
    ing_text_add(&text, "%04d", i);
    ING_PUSH(arena, list, i);
  }
  for (int i = 0; i < 5000; i++) {
    assert_memory_equal(ing_table_find(&table, &list.items[i], sizeof i), ing_text_string(&text) + 4 * (size_t)i, 4);
  }
  assert_null(ing_table_find(&table, "absent", 6));
}

TEST(containers_keep_their_items_as_they_grow) { assert_ok(in_arena(fill_containers)); }

TEST(a_discarded_write_leaves_the_old_file) {
  char folder[] = "/tmp/ingot-test-XXXXXX";
  assert_non_null(mkdtemp(folder));
  char path[64];
  snprintf(path, sizeof path, "%s/file", folder);
  assert_ok(ing_file_write(path, "old", 3));
  ing_file_writer *writer = NULL;
  assert_ok(ing_file_writer_open(path, &writer));
  ing_file_writer_add(writer, "lost", 4);
  ing_file_writer_discard(writer);

  ing_file mapped;
  ing_file copied;
  assert_ok(ing_file_map(path, &mapped));
  chmod(path, 0600);
  assert_ok(ing_file_write(path, "newer", 5));
  assert_ok(ing_file_read(path, &copied));
  assert_memory_equal(mapped.bytes, "old", 3);
  assert_string_equal(copied.bytes, "newer");
  struct stat info;
  assert_int_equal(stat(path, &info), 0);
  assert_int_equal(info.st_mode & 0777, 0600);
  ing_file_close(&mapped);
  ing_file_close(&copied);

  assert_fails(ing_file_map(folder, &mapped), ING_FILE_ERROR, "directory");
  assert_fails(ing_make_folder(path), ING_FILE_ERROR, "exists");
  unlink(path);
  assert_int_equal(rmdir(folder), 0);  // so no temporary file is left
}

static ing_status count_visit(void *visits, int index) {
  ((int *)visits)[index]++;
  return index >= 70 ? ing_error(ING_LIMIT, "item %d", index) : ING_OK;
}

TEST(parallel_for_reports_the_first_failure) {
  int visits[100] = {0};
  assert_fails(ing_parallel_for(4, 100, count_visit, visits), ING_LIMIT, "item 70");
  for (int i = 0; i <= 70; i++) assert_int_equal(visits[i], 1);
  assert_in_range(ing_usable_cores(), 1, sysconf(_SC_NPROCESSORS_ONLN));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(status_gains_context),
      cmocka_unit_test(catches_nest),
      cmocka_unit_test(containers_keep_their_items_as_they_grow),
      cmocka_unit_test(a_discarded_write_leaves_the_old_file),
      cmocka_unit_test(parallel_for_reports_the_first_failure),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
