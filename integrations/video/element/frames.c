// Describes a mapped GStreamer frame, without copying it.
#include "element/frames.h"

vid_frame vid_frame_wrap(const GstVideoFrame *mapped) {
  const GstVideoInfo *info = &mapped->info;
  vid_frame frame = {info->width,
                     info->height,
                     info->width,
                     info->height,
                     .is_yuv = GST_VIDEO_INFO_IS_YUV(info),
                     .is_full_range = info->colorimetry.range == GST_VIDEO_COLOR_RANGE_0_255};
  if (!gst_video_color_matrix_get_Kr_Kb(info->colorimetry.matrix, &frame.kr, &frame.kb)) {
    gst_video_color_matrix_get_Kr_Kb(GST_VIDEO_COLOR_MATRIX_BT601, &frame.kr, &frame.kb);
  }
  size_t plane_bytes[GST_VIDEO_MAX_PLANES] = {0};
  for (int c = 0; c < 3; c++) {
    const int plane = GST_VIDEO_FRAME_COMP_PLANE(mapped, c);
    vid_component *part = &frame.components[c];
    *part = (vid_component){mapped->data[plane],
                            0,
                            GST_VIDEO_FRAME_COMP_POFFSET(mapped, c),
                            GST_VIDEO_FRAME_COMP_STRIDE(mapped, c),
                            GST_VIDEO_FRAME_COMP_PSTRIDE(mapped, c),
                            info->finfo->w_sub[c],
                            info->finfo->h_sub[c]};
    const size_t last = part->offset + (size_t)((info->height - 1) >> part->y_shift) * part->row_step +
                        (size_t)((info->width - 1) >> part->x_shift) * part->pixel_step;
    plane_bytes[plane] = MAX(plane_bytes[plane], last + 1);
  }
  for (int c = 0; c < 3; c++) frame.components[c].plane_bytes = plane_bytes[GST_VIDEO_FRAME_COMP_PLANE(mapped, c)];
  return frame;
}
