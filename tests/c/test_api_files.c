// Engine files, timing caches and the disk cache.
#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "api_models.h"
#include "base/disk_cache.h"
#include "builder/engine_file.h"
#include "engine/timing_cache.h"
#include "unit.h"

static ingot_device *cpu;
static char folder[] = "/tmp/ingot-test-XXXXXX";

static int set_up(void **state) {
  (void)state;
  assert_ok(ingot_device_open("cpu", 1, &cpu));
  return !mkdtemp(folder) || chdir(folder) != 0 || setenv("INGOT_CACHE_DIR", "cache/kernels", 1) != 0;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
  (void)info, (void)kind, (void)place;
  return remove(path);
}

static int tear_down(void **state) {
  (void)state;
  ingot_device_close(cpu);
  return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static int count_files(const char *path) {
  struct dirent **entries = NULL;
  const int count = scandir(path, &entries, NULL, NULL);
  for (int i = 0; i < count; i++) free(entries[i]);
  free(entries);
  return count - 2;
}

static void overwrite_in_place(const char *path) {
  FILE *file = fopen(path, "w");
  assert_non_null(file);
  fputs("something else", file);
  fclose(file);
}

static void save_scaling(const char *path, float scale, int padding, const ingot_options *options) {
  ingot_engine *engine = build_engine(scaling_model(scale, padding), options);
  assert_ok(ingot_engine_save(engine, path));
  ingot_engine_destroy(engine);
}

static void assert_file_scales(const char *path, const ingot_options *options, float scale) {
  ingot_engine *engine = NULL;
  assert_ok(ingot_engine_load(cpu, path, options, &engine));
  assert_scales(engine, scale);
  ingot_engine_destroy(engine);
}

TEST(any_changed_or_missing_byte_is_noticed) {
  ingot_engine *engine = build_engine(scaling_model(2, 0), NULL), *loaded = NULL;
  void *bytes = NULL;
  size_t size = 0;
  assert_ok(ingot_engine_serialize(engine, &bytes, &size));
  for (size_t i = 0; i < size; i++) {
    assert_fails(ingot_engine_deserialize(cpu, bytes, i, NULL, &loaded), ING_DAMAGED,
                 i < 8 ? "not an Ingot" : "cut short");
    ((char *)bytes)[i] ^= 0x10;
    assert_fails(ingot_engine_deserialize(cpu, bytes, size, NULL, &loaded), ING_DAMAGED, "engine");
    ((char *)bytes)[i] ^= 0x10;
  }
  assert_ok(ingot_engine_deserialize(cpu, bytes, size, NULL, &loaded));
  memset(bytes, 0, size);
  assert_false(ingot_engine_describe(loaded)->was_rebuilt);
  assert_scales(loaded, 2);
  ingot_bytes_free(bytes);
  ingot_engine_destroy(loaded);
  ingot_engine_destroy(engine);
}

static void flip_byte(int file, off_t offset) {
  char byte = 0;
  assert_int_equal(pread(file, &byte, 1, offset), 1);
  byte ^= 0x10;
  assert_int_equal(pwrite(file, &byte, 1, offset), 1);
}

TEST(damage_to_a_model_that_stays_in_its_file_is_noticed_by_the_load_or_by_a_save) {
  enum { UNUSED_FLOATS = 1024 };
  save_scaling("a.engine", 2, UNUSED_FLOATS, NULL);
  const int file = open("a.engine", O_RDWR | O_CLOEXEC);
  int loads = 0;
  for (off_t i = 0, size = lseek(file, 0, SEEK_END); i < size; i++) {
    flip_byte(file, i);
    ingot_engine *engine = NULL;
    ingot_error *error = ing_load_engine(cpu, "a.engine", NULL, 0, &engine);
    if (engine) {
      loads++;
      assert_scales(engine, 2);
      error = ingot_engine_save(engine, "b.engine");
    }
    assert_fails(error, ING_DAMAGED, "engine");
    ingot_engine_destroy(engine);
    flip_byte(file, i);
  }
  close(file);
  assert_int_equal(loads, UNUSED_FLOATS * sizeof(float));
}

TEST(other_files_are_told_apart) {
  ingot_engine *engine = NULL;
  assert_fails(ingot_engine_deserialize(cpu, "ftrt\0\0\0\0", 8, NULL, &engine), ING_DAMAGED, "TensorRT plan");
  assert_fails(ingot_engine_deserialize(cpu, "\x08\x0a", 2, NULL, &engine), ING_DAMAGED, "ONNX model");
  assert_fails(ingot_engine_deserialize(cpu, NULL, 0, NULL, &engine), ING_DAMAGED, "empty");
  assert_fails(ingot_engine_load(cpu, "absent.engine", NULL, &engine), ING_FILE_ERROR, "'absent.engine'");
  assert_fails(ingot_engine_load(cpu, ".", NULL, &engine), ING_FILE_ERROR, "directory");
  assert_null(engine);
}

static void note_warning(void *user, int severity, const char *text) {
  if (severity == INGOT_WARNING) snprintf(user, 256, "%s", text);
}

// Release 0.1.0 saved the files of tests/data, which must never be replaced.
static void check_stored_engine(const char *path, const char *origin, ingot_option option, int64_t value) {
  char warning[256] = "";
  ingot_options *options = NULL;
  assert_ok(ingot_options_create(&options));
  ingot_options_set_callbacks(options, &(ingot_callbacks){.message = note_warning, .user = warning});
  ingot_engine *engine = NULL;
  assert_ok(ingot_engine_load(cpu, path, options, &engine));
  assert_true(ingot_engine_describe(engine)->was_rebuilt);
  assert_non_null(strstr(warning, origin));
  assert_int_equal(ingot_options_get(ingot_engine_options(engine), option), value);
  ingot_range range;
  assert_ok(ingot_engine_range(engine, 0, 0, &range));
  assert_shape(&range.max, SHAPE(8, 4));
  assert_scales(engine, 3);
  ingot_engine_destroy(engine);
  ingot_options_destroy(options);
}

TEST(an_engine_of_format_1_opens_with_its_options) {
  check_stored_engine(INGOT_TEST_DATA "/format_1.engine", "for reference by Ingot 0.1.0", INGOT_OPTION_TF32, 0);
  check_stored_engine(INGOT_TEST_DATA "/format_1_h100.engine", "for NVIDIA H100", INGOT_OPTION_FP16, 1);
}

TEST(a_timing_cache_of_format_1_opens) {
  ing_file stored;
  ingot_timing_cache *cache = NULL;
  void *bytes = NULL;
  size_t size = 0;
  assert_ok(ing_file_read(INGOT_TEST_DATA "/format_1_h100.timings", &stored));
  assert_ok(ingot_timing_cache_create(&cache));
  assert_ok(ingot_timing_cache_merge(cache, stored.bytes, stored.size));
  assert_ok(ingot_timing_cache_serialize(cache, &bytes, &size));
  // Its own release keeps every entry, and another passes over them all.
  assert_true(strcmp(ingot_version(), "0.1.0") == 0 ? size == stored.size && !memcmp(bytes, stored.bytes, size)
                                                    : size < 512);
  ingot_bytes_free(bytes);
  ingot_timing_cache_destroy(cache);
  ing_file_close(&stored);
}

TEST(a_failed_save_leaves_the_old_file_and_nothing_else) {
  assert_int_equal(mkdir("saves", 0700), 0);
  save_scaling("saves/a.engine", 2, 0, NULL);
  ingot_engine *engine = build_engine(scaling_model(5, 10000), NULL);
  struct rlimit usual;
  getrlimit(RLIMIT_FSIZE, &usual);
  signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, usual.rlim_max});
  ingot_error *error = ingot_engine_save(engine, "saves/a.engine");
  setrlimit(RLIMIT_FSIZE, &usual);
  assert_fails(error, ING_FILE_ERROR, "a.engine");
  assert_fails(ingot_engine_save(engine, "absent/a.engine"), ING_FILE_ERROR, "absent/a.engine");
  assert_int_equal(count_files("saves"), 1);
  assert_file_scales("saves/a.engine", NULL, 2);
  ingot_engine_destroy(engine);
}

static bool grants_leases(const char *path) {
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  const bool is_granted = fcntl(file, F_SETLEASE, F_RDLCK) == 0;
  close(file);
  return is_granted;
}

// A file that someone has open for writing cannot be leased.
static void check_replacing(int padding, bool has_writer) {
  ingot_engine *engine = NULL;
  save_scaling("b.engine", 2, padding, NULL);
  assert_ok(ingot_engine_load(cpu, "b.engine", NULL, &engine));
  save_scaling("b.engine", 7, 0, NULL);
  assert_ok(ingot_engine_save(engine, "b.engine"));
  ingot_engine_destroy(engine);

  FILE *writer = has_writer ? fopen("b.engine", "ae") : NULL;
  const bool loses_model = padding * sizeof(float) > ING_LARGEST_COPIED_MODEL && !grants_leases("b.engine");
  ingot_device *reference = NULL;
  ingot_engine *evaluated = NULL;
  assert_ok(ingot_device_open("reference", 1, &reference));
  assert_ok(ingot_engine_load(reference, "b.engine", NULL, &evaluated));
  assert_ok(ingot_engine_load(cpu, "b.engine", NULL, &engine));
  overwrite_in_place("b.engine");
  if (writer) fclose(writer);
  assert_scales(engine, 2);
  assert_scales(evaluated, 2);
  ingot_error *error = ingot_engine_save(engine, "c.engine");
  if (loses_model) {
    assert_fails(error, ING_FILE_ERROR, "was rewritten");
  } else {
    assert_ok(error);
    assert_file_scales("c.engine", NULL, 2);
  }
  ingot_engine_destroy(engine);
  ingot_engine_destroy(evaluated);
  ingot_device_close(reference);
}

TEST(replacing_the_file_leaves_a_loaded_engine_alone) {
  for (int has_writer = 0; has_writer < 2; has_writer++) {
    check_replacing(0, has_writer);
    check_replacing(2 << 20, has_writer);
    check_replacing(9 << 20, has_writer);
  }
}

static volatile sig_atomic_t signal_count;
static void count_signal(int number) { signal_count += number > 0; }

TEST(a_lease_outlasts_a_child_ends_with_its_engine_and_disturbs_no_handler) {
  save_scaling("b.engine", 2, 2 << 20, NULL);
  signal(SIGURG, count_signal);
  signal(SIGIO, count_signal);
  ingot_engine *engine = NULL;
  assert_ok(ingot_engine_load(cpu, "b.engine", NULL, &engine));
  const pid_t child = fork();
  if (child == 0) {
    assert_scales(engine, 2);
    ingot_engine_destroy(engine);
    _exit(0);
  }
  int status = -1;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
  assert_int_equal(truncate("b.engine", 0), 0);
  assert_ok(ingot_engine_save(engine, "b.engine"));
  ingot_engine_destroy(engine);

  assert_file_scales("b.engine", NULL, 2);
  const int file = open("b.engine", O_WRONLY | O_NONBLOCK | O_CLOEXEC);
  assert_true(file >= 0);
  close(file);
  assert_int_equal(signal_count, 0);
}

TEST(a_refit_changes_the_weights_and_nothing_else) {
  ingot_options *options = NULL;
  assert_ok(ingot_options_create(&options));
  assert_ok(ingot_options_set_shapes(options, 0, "x", NULL, SHAPE(1, 4), NULL));
  save_scaling("d.engine", 2, 0, options);
  ingot_engine *engine = NULL, *refitted = NULL, *restored = NULL;
  assert_ok(ingot_engine_load(cpu, "d.engine", NULL, &engine));
  ingot_model *other = scaling_model(4, 0), *unlike = negation_model(INGOT_FLOAT16, "n 4"), *own = NULL;
  assert_fails(ingot_engine_refit(engine, unlike, NULL, &refitted), ING_INVALID_ARGUMENT, "'x', float16[1, 4]");
  assert_ok(ingot_engine_refit(engine, other, NULL, &refitted));
  assert_ok(ingot_engine_model(engine, &own));
  assert_scales(engine, 2);
  ingot_engine_destroy(engine);
  assert_scales(refitted, 4);
  assert_shape(&ingot_engine_tensor(refitted, 0)->shape, SHAPE(1, 4));
  assert_ok(ingot_engine_refit(refitted, own, NULL, &restored));
  assert_scales(restored, 2);

  assert_ok(ingot_options_set(options, INGOT_OPTION_STRIP_WEIGHTS, 1));
  save_scaling("d.engine", 2, 10000, options);
  assert_fails(ingot_engine_load(cpu, "d.engine", NULL, &engine), ING_INVALID_ARGUMENT, "without its weights");
  ingot_options_set_model(options, other);
  ingot_model_destroy(other);
  assert_file_scales("d.engine", options, 4);
  ingot_model_destroy(unlike);
  ingot_model_destroy(own);
  ingot_engine_destroy(refitted);
  ingot_engine_destroy(restored);
  ingot_options_destroy(options);
}

static ing_key key_of(const char *text) { return ing_key_add((ing_key){0}, text, strlen(text)); }

static void add(ing_store *store, ing_blob_kind kind, const char *text) {
  assert_ok(ing_store_add(store, kind, key_of(text), text, strlen(text)));
}

static bool has(ing_store *store, ing_blob_kind kind, const char *text) {
  ing_blob blob;
  if (!ing_store_find(store, kind, key_of(text), &blob)) return false;
  assert_int_equal(blob.size, strlen(text));
  assert_memory_equal(blob.bytes, text, blob.size);
  return true;
}

static bool is_on_disk(ing_blob_kind kind, const char *text) {
  ing_store *store = NULL;
  assert_ok(ing_store_create(NULL, true, &store));
  const bool found = has(store, kind, text);
  ing_store_destroy(store);
  return found;
}

static int damage_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
  (void)place;
  return kind == FTW_F ? truncate(path, info->st_size - 1) : 0;
}

TEST(the_disk_cache_is_private_checked_and_bounded) {
  ing_store *store = NULL;
  assert_ok(ing_store_create(NULL, true, &store));
  add(store, ING_BLOB_CODE, "code");
  assert_true(is_on_disk(ING_BLOB_CODE, "code"));
  assert_false(is_on_disk(ING_BLOB_CHOICE, "code"));
  assert_int_equal(count_files("cache/kernels"), 1);

  chmod("cache/kernels", 0777);
  assert_false(is_on_disk(ING_BLOB_CODE, "code"));
  chmod("cache/kernels", 0700);
  assert_int_equal(nftw("cache/kernels", damage_entry, 8, 0), 0);
  assert_false(is_on_disk(ING_BLOB_CODE, "code"));

  add(store, ING_BLOB_CHOICE, "one");
  add(store, ING_BLOB_CHOICE, "two");
  overwrite_in_place("cache/kernels/notes.txt");
  overwrite_in_place("cache/kernels/" ING_TEMPORARY_PREFIX "1-0.tmp");
  ing_disk_cache_trim("cache/kernels", 4096);
  assert_int_equal(count_files("cache/kernels"), 2);
  assert_int_equal(access("cache/kernels/notes.txt", F_OK), 0);
  ing_store_destroy(store);

  setenv("INGOT_CACHE_DIR", "cache/kernels/notes.txt/below", 1);
  assert_ok(ing_store_create(NULL, true, &store));
  add(store, ING_BLOB_CODE, "only in memory");
  assert_true(has(store, ING_BLOB_CODE, "only in memory"));
  ing_store_destroy(store);
}

TEST(a_timing_cache_keeps_choices_and_winning_code) {
  ing_store *store = NULL;
  ingot_timing_cache *cache = NULL, *loaded = NULL;
  assert_ok(ing_store_create(NULL, false, &store));
  add(store, ING_BLOB_CHOICE, "choice");
  add(store, ING_BLOB_CODE, "loser");
  add(store, ING_BLOB_CODE, "winner");
  ing_store_keep(store, ING_BLOB_CODE, key_of("winner"));
  assert_ok(ingot_timing_cache_create(&cache));
  assert_ok(ing_store_share(store, cache->store));
  assert_ok(ingot_timing_cache_save(cache, "timings"));

  assert_ok(ingot_timing_cache_create(&loaded));
  assert_ok(ingot_timing_cache_load(loaded, "no timings yet"));
  assert_ok(ingot_timing_cache_load(loaded, "timings"));
  assert_true(has(loaded->store, ING_BLOB_CHOICE, "choice") && has(loaded->store, ING_BLOB_CODE, "winner"));
  assert_false(has(loaded->store, ING_BLOB_CODE, "loser"));
  overwrite_in_place("timings");
  assert_fails(ingot_timing_cache_load(loaded, "timings"), ING_DAMAGED, "not an Ingot timing cache");
  ingot_timing_cache_destroy(cache);
  ingot_timing_cache_destroy(loaded);
  ing_store_destroy(store);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(any_changed_or_missing_byte_is_noticed),
      cmocka_unit_test(damage_to_a_model_that_stays_in_its_file_is_noticed_by_the_load_or_by_a_save),
      cmocka_unit_test(other_files_are_told_apart),
      cmocka_unit_test(an_engine_of_format_1_opens_with_its_options),
      cmocka_unit_test(a_timing_cache_of_format_1_opens),
      cmocka_unit_test(a_failed_save_leaves_the_old_file_and_nothing_else),
      cmocka_unit_test(replacing_the_file_leaves_a_loaded_engine_alone),
      cmocka_unit_test(a_lease_outlasts_a_child_ends_with_its_engine_and_disturbs_no_handler),
      cmocka_unit_test(a_refit_changes_the_weights_and_nothing_else),
      cmocka_unit_test(the_disk_cache_is_private_checked_and_bounded),
      cmocka_unit_test(a_timing_cache_keeps_choices_and_winning_code),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
