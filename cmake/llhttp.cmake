# Defines the target `llhttp`: the system's library, or else the C sources that Debian 12 ships in
# node-llhttp.
find_library(LLHTTP_LIBRARY llhttp)
find_path(LLHTTP_INCLUDE_DIR llhttp.h PATHS /usr/share/include/llhttp)
find_path(LLHTTP_SOURCE_DIR llhttp.c PATHS /usr/share/llhttp)

if(LLHTTP_INCLUDE_DIR AND LLHTTP_LIBRARY)
  add_library(llhttp INTERFACE)
  target_link_libraries(llhttp INTERFACE ${LLHTTP_LIBRARY})
elseif(LLHTTP_INCLUDE_DIR AND LLHTTP_SOURCE_DIR)
  add_library(llhttp STATIC ${LLHTTP_SOURCE_DIR}/llhttp.c ${LLHTTP_SOURCE_DIR}/api.c
                            ${LLHTTP_SOURCE_DIR}/http.c)
  target_include_directories(llhttp PRIVATE ${LLHTTP_INCLUDE_DIR})
  # Without strict mode, version 8 accepts a bare CR between headers.
  target_compile_definitions(llhttp INTERFACE LLHTTP_STRICT_MODE=1 PRIVATE LLHTTP_STRICT_MODE=1)
  target_compile_options(llhttp PRIVATE -w)
else()
  message(FATAL_ERROR "llhttp was not found. Run scripts/system-packages build, or install "
                      "libllhttp-dev (Debian 13) or node-llhttp (Debian 12).")
endif()
target_include_directories(llhttp SYSTEM INTERFACE ${LLHTTP_INCLUDE_DIR})
