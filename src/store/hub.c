#include "store/hub.h"

#include "base/command.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/python.h"
#include "base/units.h"
#include "config/settings.h"
#include "worker/environment.h"

#include <inttypes.h>

/* This timeout is only a last resort: the hub's client gives up on a stalled download by itself. */
#define PATIENCE_MS ((uint64_t)24 * 60 * 60 * 1000)

static const char gatherer[] = PYTHON_CALL_MAIN("flambeau.hub.gather");

struct gathering {
    const char *source;
    struct error *error;
    bool refused;
    json_t *model;
};

bool hub_is_url(const char *url) {
    return str_starts(str_of(url), "hf://");
}

/* Each line is a word and a text, as python/flambeau/hub/gather.py writes them. */
static void take_line(void *data, struct str text) {
    struct gathering *gathering = data;
    struct str word = str_cut(&text, ' ');
    if (str_is(word, "progress")) {
        log_info("%s: %.*s", gathering->source, STR_ARG(text));
        return;
    }
    if (str_is(word, "model") && text.len > 0 && gathering->model == NULL)
        gathering->model = json_loadb(text.ptr, text.len, 0, NULL);
    static const struct {
        const char *word;
        enum error_code code;
    } refusals[] = {
        {"unknown", ERROR_NO_MODEL}, {"invalid", ERROR_INVALID_MODEL}, {"failed", ERROR_DOWNLOAD}};
    for (size_t i = 0; i < COUNT_OF(refusals); i++) {
        if (str_is(word, refusals[i].word))
            gathering->refused =
                !error_set(gathering->error, refusals[i].code, "%.*s", STR_ARG(text));
    }
}

/* For the caller to free. */
static char *translation_options(const struct config *config) {
    return mem_format(
        "{\"engine\":\"%.*s\",\"precision\":\"%.*s\",\"beam_size\":%" PRId64
        ",\"max_output_tokens\":%" PRId64 ",\"max_source_tokens\":%" PRId64 ",\"gpu\":%s}",
        STR_ARG(settings_choice("translation_engine", config->translation_engine)),
        STR_ARG(settings_choice("translation_precision", config->translation_precision)),
        config->translation_beam_size, config->translation_max_output_tokens,
        config->translation_max_source_tokens, config->gpu_count > 0 ? "true" : "false");
}

json_t *hub_gather(const struct config *config, const char *source, const char *folder,
                   const atomic_bool *cancelled, struct error *error) {
    char *limit = mem_format("%" PRId64, config->max_archive_size);
    char *options = translation_options(config);
    const char *argv[] = {config->python, "-c", gatherer, source, folder, limit, options, NULL};
    struct gathering gathering = {source, error};
    struct strlist environment = {0};
    environment_for_workers(&environment, config);
    struct command command = {.argv = (char *const *)argv,
                              .environment = environment.items,
                              .label = source,
                              .timeout_ns = PATIENCE_MS * NS_PER_MS,
                              .cancelled = cancelled,
                              .on_line = take_line,
                              .data = &gathering};
    struct buf output = {0};
    struct error ending;
    bool ok = command_run(&command, &output, &ending);
    buf_free(&output);
    strlist_free(&environment);
    free(limit);
    free(options);
    if (ok && json_is_string(json_object_get(gathering.model, "handler")))
        return gathering.model;
    json_decref(gathering.model);
    if (ok)
        error_set(&ending, ERROR_INTERNAL, "no handler was named");
    if (!gathering.refused) {
        *error = ending;
        error_wrap(error, ERROR_INTERNAL, "Failed to gather the files of %s", source);
    }
    return NULL;
}
