#include "onnx/library.h"

#include "base/command.h"
#include "base/fs.h"
#include "base/mem.h"
#include "base/units.h"

#include <dlfcn.h>
#include <glob.h>
#include <onnxruntime_c_api.h>
#include <unistd.h>

/* That of ONNX Runtime 1.15. Every later release offers it too. */
#define API_VERSION 15
#define PIP_LINE "pip install \"flambeau[onnx]\""

static char *package_in(struct str folder) {
    char *package = mem_format("%.*s/onnxruntime", STR_ARG(folder));
    char *binaries = mem_format("%s/capi", package);
    if (folder.len == 0 || !fs_is_dir(binaries)) {
        free(package);
        package = NULL;
    }
    free(binaries);
    return package;
}

/* Looks in PREFIX/lib/python3.N/site-packages, unless there are several versions to choose from. */
static char *package_beside(const char *python) {
    struct str program = str_of(python);
    struct str bin = {python, program.len - str_after_last(program, '/').len};
    if (!str_ends(bin, "/bin/"))
        return NULL;
    char *lib = mem_format("%.*s/lib", (int)(bin.len - strlen("/bin/")), bin.ptr);
    struct strlist names = {0};
    struct strlist sites = {0};
    fs_list(lib, &names);
    for (size_t i = 0; i < names.count; i++) {
        if (str_starts(str_of(names.items[i]), "python3."))
            strlist_add(&sites, "%s/%s/site-packages", lib, names.items[i]);
    }
    char *package = sites.count == 1 ? package_in(str_of(sites.items[0])) : NULL;
    strlist_free(&sites);
    strlist_free(&names);
    free(lib);
    return package;
}

static char *package_by_asking(const char *python) {
    static char program[] =
        "import sys; sys.path[:] = filter(None, sys.path); "
        "from importlib.util import find_spec; s = find_spec('onnxruntime'); "
        "s or sys.exit(1); print(); print(s.submodule_search_locations[0], end='')";
    struct command command = {.argv = (char *[]){(char *)python, "-c", program, NULL},
                              .timeout_ns = 60 * NS_PER_S};
    struct buf output = {0};
    struct error ignored;
    char *package = NULL;
    if (command_run(&command, &output, &ignored))
        package = str_dup(str_after_last(buf_str(&output), '\n'));
    buf_free(&output);
    return package;
}

char *library_find_package(const struct load *load, struct error *error) {
    char *package = package_in(str_of(load->python_path));
    for (struct str rest = str_of(getenv("PYTHONPATH")); package == NULL && rest.ptr != NULL;)
        package = package_in(str_cut(&rest, ':'));
    if (package == NULL)
        package = package_beside(load->python);
    if (package == NULL)
        package = package_by_asking(load->python);
    if (package == NULL)
        error_set(error, ERROR_INTERNAL, "ONNX Runtime is not installed for %s: " PIP_LINE,
                  load->python);
    return package;
}

static char *library_path(const char *package) {
    char *folder = mem_format("%s/capi", package);
    struct strlist names = {0};
    fs_list(folder, &names);
    char *path = NULL;
    for (size_t i = 0; i < names.count && path == NULL; i++) {
        if (str_starts(str_of(names.items[i]), "libonnxruntime.so"))
            path = mem_format("%s/%s", folder, names.items[i]);
    }
    strlist_free(&names);
    free(folder);
    return path;
}

const OrtApi *library_open(const char *package, struct error *error) {
    char *path = library_path(package);
    if (path == NULL) {
        error_set(error, ERROR_INTERNAL,
                  "%s has no libonnxruntime.so, which newer releases have: "
                  "pip install --upgrade onnxruntime",
                  package);
        return NULL;
    }
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const OrtApiBase *(*get_base)(void) = NULL;
    if (library != NULL)
        *(void **)&get_base = dlsym(library, "OrtGetApiBase");
    const OrtApi *api = get_base != NULL ? get_base()->GetApi(API_VERSION) : NULL;
    if (api == NULL)
        error_set(error, ERROR_INTERNAL, "Cannot use %s (%s): " PIP_LINE, path,
                  get_base == NULL ? dlerror() : "it is too old");
    free(path);
    return api;
}

void library_open_cuda(const char *package) {
    char *provider = mem_format("%s/capi/libonnxruntime_providers_cuda.so", package);
    bool has_provider = access(provider, F_OK) == 0;
    free(provider);
    if (!has_provider)
        return;
    struct buf pattern = {0};
    for (const char *at = package; *at != '\0'; at++)
        buf_format(&pattern, "%s%c", strchr("\\*?[]{},", *at) != NULL ? "\\" : "", *at);
    /* CUDA 12 has a folder for each library, and CUDA 13 has one for all but cuDNN. The matches
     * come in the order of the braces, where a library follows those that it needs. */
    buf_add(&pattern,
            STR("/../nvidia/*/lib/lib{cudart,cublasLt,cublas,nvrtc,curand,cufft,cudnn}.so.*"));
    glob_t found;
    if (glob(buf_cstr(&pattern), GLOB_BRACE, NULL, &found) == 0) {
        /* If a library that matters fails to open, ONNX Runtime's own error names it. */
        for (size_t i = 0; i < found.gl_pathc; i++)
            (void)dlopen(found.gl_pathv[i], RTLD_LAZY | RTLD_LOCAL);
        globfree(&found);
    }
    buf_free(&pattern);
}
