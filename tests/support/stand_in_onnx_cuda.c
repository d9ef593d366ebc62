/* Stands in for the libonnxruntime.so of onnxruntime-gpu. It passes every call on to the library
 * that STAND_IN_REAL names, but accepts the CUDA provider and then runs on the CPU. Like the real
 * provider, it needs a CUDA library to be open already: the one that STAND_IN_NEEDS names. */
#include <dlfcn.h>
#include <onnxruntime_c_api.h>
#include <stdlib.h>

static OrtApi api;

static OrtStatus *create_options(OrtCUDAProviderOptionsV2 **options) {
    *options = NULL;
    return NULL;
}

static OrtStatus *update_options(OrtCUDAProviderOptionsV2 *options, const char *const *keys,
                                 const char *const *values, size_t count) {
    (void)options, (void)keys, (void)values, (void)count;
    return NULL;
}

static void release_options(OrtCUDAProviderOptionsV2 *options) {
    (void)options;
}

static OrtStatus *append_provider(OrtSessionOptions *session,
                                  const OrtCUDAProviderOptionsV2 *options) {
    (void)session, (void)options;
    if (dlopen(getenv("STAND_IN_NEEDS"), RTLD_LAZY | RTLD_NOLOAD) != NULL)
        return NULL;
    return api.CreateStatus(ORT_FAIL, "a CUDA library is not open");
}

static const OrtApi *get_api(uint32_t version) {
    const OrtApiBase *(*get_base)(void) = NULL;
    *(void **)&get_base = dlsym(dlopen(getenv("STAND_IN_REAL"), RTLD_NOW), "OrtGetApiBase");
    api = *get_base()->GetApi(version);
    api.CreateCUDAProviderOptions = create_options;
    api.UpdateCUDAProviderOptions = update_options;
    api.ReleaseCUDAProviderOptions = release_options;
    api.SessionOptionsAppendExecutionProvider_CUDA_V2 = append_provider;
    return &api;
}

const OrtApiBase *OrtGetApiBase(void) {
    static const OrtApiBase base = {.GetApi = get_api};
    return &base;
}
