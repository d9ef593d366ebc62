cmake_minimum_required(VERSION 3.18)
project(flambeau LANGUAGES C)

option(FLAMBEAU_TESTS "Build the C unit tests" OFF)
option(FLAMBEAU_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(FLAMBEAU_FUZZ "Build the libFuzzer targets, with clang" OFF)
option(FLAMBEAU_WERROR "Treat warnings as errors" OFF)

set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

set(version_file ${PROJECT_SOURCE_DIR}/python/flambeau/__init__.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${version_file})
file(STRINGS ${version_file} version_line REGEX "^__version__")
string(REGEX MATCH "\"[^\"]+\"" quoted_version "${version_line}")

if(FLAMBEAU_SANITIZE)
  add_compile_options(-O1 -fsanitize=address,undefined -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()
if(FLAMBEAU_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBRARIES IMPORTED_TARGET libuv>=1.44 jansson>=2.14 yaml-0.1 libarchive
                  libpcre2-8 openssl>=3 libcurl>=7.75 zlib libnghttp2>=1.52)
if(NOT LIBRARIES_FOUND)
  message(FATAL_ERROR "A C library is missing. On Debian, run scripts/system-packages build.")
endif()
include(CheckLibraryExists)
check_library_exists(nghttp2 nghttp2_option_set_max_continuations "${LIBRARIES_libnghttp2_LIBDIR}" HAS_FLOOD_LIMITS)
if(NOT HAS_FLOOD_LIMITS)
  message(FATAL_ERROR "nghttp2 must be 1.61 or later, or have your system's security updates.")
endif()
# glibc's iconv loads UTF-16 from a module, which a minimal container may lack. GNU libiconv has it
# built in, so it is used wherever it comes with the other libraries, as it does for the wheel.
find_library(ICONV_LIBRARY iconv HINTS ${LIBRARIES_LIBRARY_DIRS})
include(cmake/llhttp.cmake)
include(cmake/protos.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)
list(FILTER sources EXCLUDE REGEX "/src/(cli/main\\.c|onnx/[^/]*)$")
file(GLOB pages CONFIGURE_DEPENDS web/*/*)
add_custom_command(
  OUTPUT ${generated}/pages.c
  COMMAND ${CMAKE_COMMAND} -DINPUT=${PROJECT_SOURCE_DIR}/web -DOUTPUT=${generated}/pages.c -P
          ${PROJECT_SOURCE_DIR}/cmake/pages.cmake
  DEPENDS ${pages} cmake/pages.cmake
  VERBATIM)
set(handler_traits ${PROJECT_SOURCE_DIR}/python/flambeau/tasks/handler_traits.json)
add_custom_command(
  OUTPUT ${generated}/handler_traits.c
  COMMAND ${CMAKE_COMMAND} -DINPUT=${handler_traits} -DSYMBOL=handler_traits
          -DOUTPUT=${generated}/handler_traits.c -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${handler_traits} cmake/embed.cmake
  VERBATIM)
add_library(core STATIC ${sources} ${generated}/pages.c ${generated}/handler_traits.c)
# Only src itself: POSIX has its own sched.h.
target_include_directories(core PUBLIC src)
target_compile_definitions(core PUBLIC _GNU_SOURCE FLAMBEAU_VERSION=${quoted_version})
target_compile_options(
  core PUBLIC -Wall -Wextra -Wshadow -Wconversion -Wstrict-prototypes -Wmissing-prototypes -Wvla
              -Wformat-security -Wno-missing-field-initializers -fstack-protector-strong
              $<$<BOOL:${FLAMBEAU_WERROR}>:-Werror>)
target_link_libraries(core PUBLIC PkgConfig::LIBRARIES llhttp protos Threads::Threads m)
if(ICONV_LIBRARY)
  target_link_libraries(core PUBLIC ${ICONV_LIBRARY})
endif()

# One program under two names; the name chooses the command line.
set(programs flambeau torchserve)
foreach(program ${programs})
  add_executable(${program} src/cli/main.c)
  target_link_libraries(${program} PRIVATE core)
endforeach()
include(cmake/onnx.cmake)

if(SKBUILD)
  install(TARGETS ${programs} DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS ${programs})
endif()

if(FLAMBEAU_TESTS)
  enable_testing()
  add_subdirectory(tests/unit)
endif()
if(FLAMBEAU_TESTS OR FLAMBEAU_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
