// GStreamer's frames as the core sees them.
#pragma once

#include <gst/video/video.h>

#include "core/video.h"

#define VID_FORMATS "{ I420, NV12, YV12, NV21, Y42B, Y444, YUY2, UYVY, RGB, BGR, RGBx, BGRx, RGBA, BGRA }"

// The result has no objects, and is valid while `mapped` is.
vid_frame vid_frame_wrap(const GstVideoFrame *mapped);
