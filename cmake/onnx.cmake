# The part of src/onnx that needs no other library, so that it can always be fuzzed.
set(protocol_sources classes.c element.c infer_request.c response.c value.c)
list(TRANSFORM protocol_sources PREPEND ${PROJECT_SOURCE_DIR}/src/onnx/)
add_library(onnx_protocol STATIC EXCLUDE_FROM_ALL ${protocol_sources})
target_link_libraries(onnx_protocol PUBLIC core)

# The program `flambeau-onnx`, if its headers are there; it then joins the list `programs`.
# It opens ONNX Runtime when it runs, so only the header is needed here.
set(fetched ${PROJECT_SOURCE_DIR}/build/onnxruntime-cpp)
function(find_onnx_header)
  if(NOT EXISTS "${ONNX_INCLUDE_DIR}/onnxruntime_c_api.h")
    unset(ONNX_INCLUDE_DIR CACHE)
  endif()
  find_path(ONNX_INCLUDE_DIR onnxruntime_c_api.h HINTS ${fetched}/include
            PATH_SUFFIXES onnxruntime onnxruntime/core/session)
endfunction()

find_onnx_header()
if(NOT ONNX_INCLUDE_DIR)
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/onnx-header)
  find_onnx_header()
endif()
pkg_check_modules(JPEG QUIET IMPORTED_TARGET libjpeg>=2)

if(NOT ONNX_INCLUDE_DIR OR NOT JPEG_FOUND)
  set(needs "it needs libjpeg-turbo, and micromamba or libonnxruntime-dev for ONNX Runtime's header")
  if(NOT "$ENV{FLAMBEAU_REQUIRE_TOOLS}" STREQUAL "")
    message(FATAL_ERROR "flambeau-onnx cannot be built: ${needs}.")
  endif()
  message(NOTICE "flambeau-onnx is left out: ${needs}.")
  return()
endif()

file(GLOB onnx_sources CONFIGURE_DEPENDS src/onnx/*.c)
list(REMOVE_ITEM onnx_sources ${protocol_sources} ${PROJECT_SOURCE_DIR}/src/onnx/main.c)
add_library(onnx STATIC ${onnx_sources})
target_include_directories(onnx SYSTEM PRIVATE ${ONNX_INCLUDE_DIR})
target_link_libraries(onnx PUBLIC onnx_protocol PkgConfig::JPEG ${CMAKE_DL_LIBS})
if(NOT FLAMBEAU_SANITIZE)
  set_source_files_properties(src/onnx/resize.c PROPERTIES COMPILE_OPTIONS -O3)
endif()

add_executable(flambeau-onnx src/onnx/main.c)
target_link_libraries(flambeau-onnx PRIVATE onnx)
target_link_options(flambeau-onnx PRIVATE LINKER:--as-needed)
list(APPEND programs flambeau-onnx)

if(FLAMBEAU_TESTS)
  add_library(stand_in_onnx_cuda MODULE tests/support/stand_in_onnx_cuda.c)
  target_include_directories(stand_in_onnx_cuda SYSTEM PRIVATE ${ONNX_INCLUDE_DIR})
  target_link_libraries(stand_in_onnx_cuda PRIVATE ${CMAKE_DL_LIBS})
endif()
