// A file reaches the disk before it takes the old one's place. This program's own fsync stands in for the system's.
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "unit.h"

static char path[] = "/tmp/ingot-test-XXXXXX";

typedef struct flush {
  bool is_folder;
  off_t size, size_at_path;
} flush;

static flush flushes[4];
static int flush_count, flush_error;

static off_t size_at_path(void) {
  struct stat info;
  return stat(path, &info) == 0 ? info.st_size : -1;
}

int fsync(int descriptor) {  // NOLINT(readability-inconsistent-declaration-parameter-name)
  struct stat info;
  fstat(descriptor, &info);
  flushes[flush_count++ % ING_COUNT_OF(flushes)] = (flush){S_ISDIR(info.st_mode), info.st_size, size_at_path()};
  errno = flush_error;
  return flush_error ? -1 : 0;
}

static int set_up(void **state) {
  (void)state;
  return close(mkstemp(path));
}

static int tear_down(void **state) {
  (void)state;
  return unlink(path);
}

static void start_with_old_file(int error) {
  flush_error = 0;
  assert_ok(ing_file_write(path, "old", 3));
  flush_count = 0;
  flush_error = error;
}

TEST(the_bytes_are_flushed_before_the_rename_and_the_folder_after_it) {
  start_with_old_file(0);
  assert_ok(ing_file_write(path, "newer", 5));
  assert_int_equal(flush_count, 2);
  assert_true(!flushes[0].is_folder && flushes[0].size == 5 && flushes[0].size_at_path == 3);
  assert_true(flushes[1].is_folder && flushes[1].size_at_path == 5);
}

TEST(a_flush_that_fails_leaves_the_old_file) {
  start_with_old_file(EIO);
  assert_fails(ing_file_write(path, "newer", 5), ING_FILE_ERROR, "Input/output error");
  assert_int_equal(size_at_path(), 3);
}

TEST(a_file_system_that_cannot_flush_still_takes_the_file) {
  start_with_old_file(EINVAL);
  assert_ok(ing_file_write(path, "newer", 5));
  assert_int_equal(size_at_path(), 5);
}

TEST(caches_and_devices_are_not_flushed) {
  start_with_old_file(0);
  ing_file_writer *writer = NULL;
  assert_ok(ing_file_writer_open(path, &writer));
  ing_file_writer_for_cache(writer);
  assert_ok(ing_file_writer_commit(writer));
  assert_ok(ing_file_write("/dev/null", "lost", 4));
  assert_int_equal(flush_count, 0);
}
int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_bytes_are_flushed_before_the_rename_and_the_folder_after_it),
      cmocka_unit_test(a_flush_that_fails_leaves_the_old_file),
      cmocka_unit_test(a_file_system_that_cannot_flush_still_takes_the_file),
      cmocka_unit_test(caches_and_devices_are_not_flushed),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
