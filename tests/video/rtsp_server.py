"""Serves a colour as live H.264 at rtsp://127.0.0.1:PORT/a. Takes a port, or 0, and a colour; prints the port."""

import ctypes
import sys

library = ctypes.CDLL("libgstrtspserver-1.0.so.0")


def call(name, *arguments):
    function = getattr(library, name)
    function.restype = ctypes.c_void_p
    return ctypes.c_void_p(function(*(item.encode() if isinstance(item, str) else item for item in arguments)))


port, color = sys.argv[1:]
call("gst_init", None, None)
server = call("gst_rtsp_server_new")
call("gst_rtsp_server_set_address", server, "127.0.0.1")
call("gst_rtsp_server_set_service", server, port)
factory = call("gst_rtsp_media_factory_new")
frames = f"videotestsrc is-live=true pattern={color} ! video/x-raw,format=I420,width=64,height=64"
encoder = "x264enc tune=zerolatency key-int-max=5 ! rtph264pay name=pay0 config-interval=-1"
call("gst_rtsp_media_factory_set_launch", factory, f"( {frames} ! {encoder} )")
call("gst_rtsp_mount_points_add_factory", call("gst_rtsp_server_get_mount_points", server), "/a", factory)
call("gst_rtsp_server_attach", server, None)
print(library.gst_rtsp_server_get_bound_port(server), flush=True)
call("g_main_loop_run", call("g_main_loop_new", None, 0))
