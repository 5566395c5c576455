// Messages for the user, and a pipeline's own.
#include "app/app.h"

void app_warn(const char *format, ...) {
  va_list args;
  va_start(args, format);
  g_autofree char *text = g_strdup_vprintf(format, args);
  va_end(args);
  g_autofree char *valid = g_utf8_make_valid(text, -1);
  g_autoptr(GRegex) secrets = g_regex_new("(?<=://).*(?=@)|(?<=\\?)\\S+", 0, 0, NULL);
  g_autofree char *safe = g_regex_replace_literal(secrets, valid, -1, 0, "***", 0, NULL);
  fprintf(stderr, "ingot-app: %s\n", safe);
}

bool app_pipeline_ended(GstElement *pipeline, GstClockTime timeout, const char *name, bool *failed) {
  g_autoptr(GstBus) bus = gst_element_get_bus(pipeline);
  g_autoptr(GstMessage) message = gst_bus_timed_pop_filtered(bus, timeout, GST_MESSAGE_EOS | GST_MESSAGE_ERROR);
  if (message && GST_MESSAGE_TYPE(message) == GST_MESSAGE_ERROR) {
    g_autoptr(GError) error = NULL;
    gst_message_parse_error(message, &error, NULL);
    app_warn("[%s] %s", name, error->message);
    *failed = true;
  }
  return message;
}
