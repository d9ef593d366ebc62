#include "config/settings.h"

#include "base/mem.h"
#include "base/text.h"
#include "config/model_options.h"

#include <ctype.h>
#include <inttypes.h>

const struct setting *settings_find(struct str name) {
    for (size_t i = 0; i < settings_count; i++) {
        if (settings[i].name != NULL && str_is(name, settings[i].name))
            return &settings[i];
    }
    return NULL;
}

char *settings_hint(struct str name, bool as_flag) {
    struct text_nearest nearest = {.typed = name};
    for (size_t i = 0; i < settings_count; i++) {
        if (settings[i].name != NULL)
            text_nearest_offer(&nearest, settings[i].name);
    }
    struct text_nearest key = model_options_nearest(name);
    bool is_close = text_nearest_is_close(&nearest);
    if (text_nearest_is_close(&key) && (!is_close || key.distance < nearest.distance))
        return mem_format("did you mean %s? Set that for each model, in its YAML or in the models "
                          "setting.",
                          key.name);
    if (!is_close)
        return mem_strdup("\"flambeau settings\" lists them all.");
    char *hint = mem_format("did you mean %s%s?", as_flag ? "--" : "", nearest.name);
    for (char *letter = hint; as_flag && (letter = strchr(letter, '_')) != NULL;)
        *letter = '-';
    return hint;
}

struct str settings_choice(const char *name, int index) {
    struct str rest = str_of(settings_find(str_of(name))->choices);
    while (index-- > 0)
        str_cut(&rest, '|');
    return str_before(rest, '|');
}

char *settings_variable(const struct setting *setting) {
    if (setting->name == NULL ||
        (setting->flags & (SETTING_NO_VARIABLE | SETTING_OWN_VARIABLE)) != 0)
        return NULL;
    if (setting->variable != NULL)
        return mem_strdup(setting->variable);
    char *name =
        mem_format("%s%s", str_starts(str_of(setting->name), "ts_") ? "" : "ts_", setting->name);
    for (char *letter = name; *letter != '\0'; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    return name;
}

static const char *fallback_of(const struct config *config, const struct setting *setting) {
    return config->mode == CONFIG_SERVE && setting->serve_fallback != NULL ? setting->serve_fallback
                                                                           : setting->fallback;
}

static bool parse_choice(struct str text, const char *choices, int *field) {
    struct str rest = str_of(choices);
    for (int index = 0; rest.ptr != NULL; index++) {
        if (str_equal_nocase(str_cut(&rest, '|'), text)) {
            *field = index;
            return true;
        }
    }
    return false;
}

static bool parse_minutes(const char *text, double *field) {
    char *end = NULL;
    *field = strtod(text, &end);
    return end != text && *end == '\0' && *field >= 0 && *field < 1e8;
}

static bool parse_int(const struct setting *setting, const char *text, int64_t *field,
                      struct error *error) {
    if (str_to_int(str_trim(str_of(text)), field) && *field >= setting->min &&
        *field <= setting->max)
        return true;
    return error_set(error, ERROR_BAD_REQUEST,
                     "%s is \"%s\", but must be a whole number from %" PRId64 " to %" PRId64,
                     setting->name, text, setting->min, setting->max);
}

/* Parses a boolean or a choice. An invalid value gets only a warning, because TorchServe starts
 * with one, and a file that works there must work here. */
static void apply_lenient(struct config *config, const struct setting *setting, const char *text,
                          void *field) {
    struct str word = str_trim(str_of(text));
    const char *instead = fallback_of(config, setting);
    const char *expected = setting->choices;
    if (setting->kind == SETTING_BOOL) {
        *(bool *)field = str_is_nocase(word, "true");
        if (*(bool *)field || str_is_nocase(word, "false"))
            return;
        instead = "false";
        expected = "true or false";
    } else if (setting->kind == SETTING_MINUTES) {
        if (parse_minutes(text, field))
            return;
        CHECK(parse_minutes(instead, field));
        expected = "a number of minutes";
    } else {
        if (parse_choice(word, setting->choices, field))
            return;
        CHECK(parse_choice(str_of(instead), setting->choices, field));
    }
    strlist_add(&config->warnings, "%s is \"%s\", which is not %s; using %s", setting->name, text,
                expected, instead);
}

bool settings_apply(struct config *config, const struct setting *setting, const char *text,
                    struct error *error) {
    void *field = (char *)config + setting->offset;
    const char *value = text != NULL ? text : fallback_of(config, setting);
    switch (setting->kind) {
    case SETTING_BOOL:
    case SETTING_MINUTES:
    case SETTING_CHOICE:
        apply_lenient(config, setting, value, field);
        break;
    case SETTING_INT:
        return parse_int(setting, value, field, error);
    case SETTING_ADDRESS:
        return address_parse(field, str_trim(str_of(value)), (int)setting->min, (int)setting->max,
                             error);
    case SETTING_TEXT:
        mem_replace(field, value != NULL && value[0] != '\0' ? value : NULL);
        break;
    case SETTING_IGNORED:
    case SETTING_RECORD:
        /* A SETTING_RECORD is normal in a snapshot, so it gets a warning only in another file.
         * `model_snapshot` tells the two apart, and is already set because it comes earlier in the
         * table. */
        if (text != NULL && (setting->kind == SETTING_IGNORED || config->model_snapshot == NULL))
            strlist_add(&config->warnings, "%s is ignored. %s", setting->name, setting->help);
        break;
    case SETTING_HEADING:
        break;
    }
    return true;
}

void settings_free_fields(struct config *config) {
    for (size_t i = 0; i < settings_count; i++) {
        if (settings[i].kind == SETTING_TEXT)
            mem_replace((void *)((char *)config + settings[i].offset), NULL);
    }
}
