#include "config/java.h"

#include "base/fs.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "base/units.h"

#include <ctype.h>

#define LOG4J_OPTION "-Dlog4j.configurationFile="

/* Overwrites XML comments with spaces, because they often hold a disabled <Root> element. */
static void blank_comments(char *text) {
    for (char *start = strstr(text, "<!--"); start != NULL; start = strstr(start, "<!--")) {
        const char *end = strstr(start, "-->");
        memset(start, ' ', end != NULL ? (size_t)(end - start) : strlen(start));
    }
}

/* The word after "level" in the root logger, in Log4j's XML or its properties form. */
static struct str root_level(const char *text) {
    static const char *const marks[] = {"<Root", "<AsyncRoot", "rootLogger.level"};
    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        const char *root = strcasestr(text, marks[i]);
        const char *word = root != NULL ? strcasestr(root, "level") : NULL;
        if (word == NULL)
            continue;
        word += strlen("level");
        word += strspn(word, " \t=:\"'");
        size_t len = 0;
        while (isalpha((unsigned char)word[len]))
            len++;
        return (struct str){word, len};
    }
    return STR_NONE;
}

static bool read_log4j(struct config *config, const char *path, bool level_set,
                       struct error *error) {
    static const struct {
        const char *name;
        enum log_level level;
    } levels[] = {
        {"all", LOG_LEVEL_DEBUG},   {"trace", LOG_LEVEL_DEBUG}, {"debug", LOG_LEVEL_DEBUG},
        {"info", LOG_LEVEL_INFO},   {"warn", LOG_LEVEL_WARN},   {"error", LOG_LEVEL_ERROR},
        {"fatal", LOG_LEVEL_ERROR}, {"off", LOG_LEVEL_OFF},
    };
    struct buf contents = {0};
    struct buf text = {0};
    bool ok =
        fs_read(path, MIB, &contents, error) && text_add_file(&text, buf_str(&contents), error);
    blank_comments(buf_cstr(&text));
    struct str word = root_level(text.ptr);
    const char *used = NULL;
    for (size_t i = 0; i < COUNT_OF(levels) && !level_set; i++) {
        if (str_is_nocase(word, levels[i].name)) {
            config->log_level = (int)levels[i].level;
            used = levels[i].name;
        }
    }
    if (used != NULL)
        strlist_add(&config->warnings, "Of %s, only the root level (%s) is used", path, used);
    else if (ok)
        strlist_add(&config->warnings, "%s is ignored: %s", path,
                    level_set ? "log_level is set" : "it has no root level that can be read");
    buf_free(&contents);
    buf_free(&text);
    return ok;
}

static void read_vmargs(struct config *config, bool level_set) {
    strlist_add(&config->warnings, "vmargs is ignored, apart from a Log4j file's root level. It "
                                   "tunes the Java runtime, which Flambeau does not have.");
    const char *option = strstr(config->vmargs, LOG4J_OPTION);
    if (option == NULL)
        return;
    struct str value = str_before(str_of(option + strlen(LOG4J_OPTION)), ' ');
    char *path = str_dup(str_skip(value, str_starts(value, "file:") ? strlen("file:") : 0));
    struct error error;
    if (!read_log4j(config, path, level_set, &error))
        strlist_add(&config->warnings, "vmargs: %s", error.message);
    free(path);
}

static bool check_plugins(struct config *config, struct error *error) {
    struct strlist names = {0};
    fs_list(config->plugins_path, &names);
    bool ok = true;
    for (size_t i = 0; ok && i < names.count; i++) {
        if (str_ends_nocase(str_of(names.items[i]), ".jar"))
            ok = error_set(error, ERROR_BAD_REQUEST,
                           "plugins_path holds %s, but Flambeau cannot run Java plugins. Remove "
                           "the setting, and serve the plugin's routes from a handler or a proxy.",
                           names.items[i]);
    }
    strlist_free(&names);
    strlist_add(&config->warnings, "plugins_path is ignored. Flambeau cannot run Java plugins.");
    return ok;
}

bool java_settings_check(struct config *config, const char *log4j_file, bool level_set,
                         struct error *error) {
    if (config->keystore != NULL && config->keystore_type != NULL &&
        !str_is_nocase(str_of(config->keystore_type), "PKCS12"))
        return error_set(error, ERROR_BAD_REQUEST,
                         "keystore_type is %s, but only PKCS12 is read. Convert the store with: "
                         "keytool -importkeystore -srckeystore OLD -destkeystore NEW.p12 "
                         "-deststoretype PKCS12",
                         config->keystore_type);
    if (config->vmargs != NULL)
        read_vmargs(config, level_set);
    return (config->plugins_path == NULL || check_plugins(config, error)) &&
           (log4j_file == NULL || read_log4j(config, log4j_file, level_set, error));
}
