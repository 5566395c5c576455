# Video: a core that needs only Ingot, and, where GStreamer is installed, the ingotinfer element and ingot-app.
if(SKBUILD)
  return()
endif()

set(video ${CMAKE_CURRENT_LIST_DIR})
file(GLOB video_core_sources CONFIGURE_DEPENDS ${video}/core/*.c)
add_library(video_core STATIC EXCLUDE_FROM_ALL ${video_core_sources})
target_include_directories(video_core PUBLIC ${video})
target_link_libraries(video_core PUBLIC ingot ${CMAKE_DL_LIBS} m)
set_target_properties(video_core PROPERTIES C_VISIBILITY_PRESET hidden)

if(INGOT_TESTS)
  add_executable(video_batch ${PROJECT_SOURCE_DIR}/tests/video/batch.c)
  target_link_libraries(video_batch PRIVATE video_core)
endif()

find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(gstreamer QUIET IMPORTED_TARGET gstreamer-video-1.0>=1.20 gstreamer-app-1.0 yaml-0.1)
endif()
if(NOT gstreamer_FOUND)
  message(STATUS "GStreamer or libyaml is missing, so ingot-app and ingotinfer are left out; `make video` adds them")
  return()
endif()

add_library(video_common STATIC ${video}/config/config.c ${video}/config/settings.c ${video}/element/frames.c)
target_link_libraries(video_common PUBLIC video_core PkgConfig::gstreamer)

add_library(gstingot MODULE ${video}/element/ingotinfer.c)
target_compile_definitions(gstingot PRIVATE VID_VERSION="${PROJECT_VERSION}")
target_link_libraries(gstingot PRIVATE video_common)
set_target_properties(video_common gstingot PROPERTIES C_VISIBILITY_PRESET hidden)
ingot_set_library_path(gstingot "$ORIGIN/..;$ORIGIN")
install(TARGETS gstingot DESTINATION ${CMAKE_INSTALL_LIBDIR}/gstreamer-1.0 COMPONENT video EXCLUDE_FROM_ALL)

# GStreamer opens every library under GST_PLUGIN_PATH, so the element gets a folder to itself.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/gstreamer-1.0)
file(CREATE_LINK ../libgstingot.so ${PROJECT_BINARY_DIR}/gstreamer-1.0/libgstingot.so SYMBOLIC)

file(GLOB video_app_sources CONFIGURE_DEPENDS ${video}/app/*.c)
add_executable(ingot-app ${video_app_sources})
target_link_libraries(ingot-app PRIVATE video_common ingot_dependencies)
ingot_set_library_path(ingot-app "$ORIGIN;$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
install(TARGETS ingot-app COMPONENT video EXCLUDE_FROM_ALL)  # a bundle must not need GStreamer
