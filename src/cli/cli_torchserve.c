#include "cli/cli.h"

#include <stdio.h>

enum flag_id {
    FLAG_HELP,
    FLAG_VERSION,
    FLAG_START,
    FLAG_STOP,
    FLAG_FOREGROUND,
    FLAG_NO_SNAPSHOTS,
    FLAG_CONFIG,
    FLAG_LOG_CONFIG,
    FLAG_MODELS,
    FLAG_SETTING,
};

static const struct flag {
    const char *name;
    const char *alias;
    const char *value; /* The name of the flag's value, or NULL if it takes none. */
    enum flag_id id;
    const char *setting;
    const char *help;
} flags[] = {
    {"--help", "-h", NULL, FLAG_HELP, NULL, "Show this text."},
    {"--version", "-v", NULL, FLAG_VERSION, NULL, "Show the version."},
    {"--start", NULL, NULL, FLAG_START, NULL, "Start the server, and return once it listens."},
    {"--stop", NULL, NULL, FLAG_STOP, NULL, "Stop the server, and return once it has exited."},
    {"--foreground", NULL, NULL, FLAG_FOREGROUND, NULL, "Run the server in this process."},
    {"--ts-config", NULL, "FILE", FLAG_CONFIG, NULL, "Read settings from this properties file."},
    {"--model-store", NULL, "DIR", FLAG_SETTING, "model_store", "The folder of model archives."},
    {"--models", NULL, "MODEL...", FLAG_MODELS, "load_models",
     "Load these at start-up: each URL or NAME=URL, or all."},
    {"--no-config-snapshots", "--ncs", NULL, FLAG_NO_SNAPSHOTS, NULL,
     "Neither write snapshots nor restore one."},
    {"--disable-token-auth", "--dt", NULL, FLAG_SETTING, "disable_token_authorization",
     "Serve without keys."},
    {"--enable-model-api", NULL, NULL, FLAG_SETTING, "enable_model_api",
     "Allow registering and unregistering over the management API."},
    {"--log-config", NULL, "FILE", FLAG_LOG_CONFIG, NULL, "Use this Log4j file's root level."},
    {"--workflow-store", NULL, "DIR", FLAG_SETTING, "workflow_store", "The folder of .war files."},
    {"--cpp-log-config", NULL, "FILE", FLAG_SETTING, "cpp_log_config", "Accepted; has no effect."},
    {"--plugins-path", "--ppath", "DIR", FLAG_SETTING, "plugins_path",
     "Accepted if it holds no Java plugin."},
};

static void print_help(void) {
    (void)puts("usage: torchserve [--start | --stop | --version] [OPTION...]\n\n"
               "Flambeau, with TorchServe's command line.\n");
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        const struct flag *flag = &flags[i];
        printf("  %s%s%s%s%s\n      %s\n", flag->name, flag->alias != NULL ? ", " : "",
               flag->alias != NULL ? flag->alias : "", flag->value != NULL ? " " : "",
               flag->value != NULL ? flag->value : "", flag->help);
    }
    (void)puts("\n`flambeau settings` lists what the properties file can set.");
}

static bool begins(const char *name, struct str typed) {
    return name != NULL && typed.len > 2 && strncmp(name, typed.ptr, typed.len) == 0;
}

/* As in argparse, any unambiguous beginning of a long flag will do. */
static const struct flag *find_flag(struct str typed, struct error *error) {
    const struct flag *found = NULL;
    size_t matches = 0;
    char names[256] = "";
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        if (str_is(typed, flags[i].name) || (typed.len > 0 && str_is(typed, flags[i].alias)))
            return &flags[i];
        if (begins(flags[i].name, typed) || begins(flags[i].alias, typed)) {
            found = &flags[i];
            size_t len = strlen(names);
            (void)snprintf(names + len, sizeof names - len, "%s %s",
                           matches++ > 0 ? "," : " could match", found->name);
        }
    }
    error_set(error, ERROR_BAD_REQUEST, "%s: %.*s%s",
              matches > 1 ? "ambiguous option" : "unrecognized arguments", STR_ARG(typed), names);
    return matches == 1 ? found : NULL;
}

static void take_models(struct cli *cli, const char *first, char ***args) {
    struct buf joined = {0};
    buf_add(&joined, str_of(first));
    for (; **args != NULL && !cli_is_flag(**args); (*args)++)
        buf_format(&joined, ",%s", **args);
    cli_set(cli, "load_models", buf_cstr(&joined));
    buf_free(&joined);
}

static void apply_flag(struct cli *cli, const struct flag *flag, const char *value, char ***args) {
    if (flag->id == FLAG_FOREGROUND)
        cli->foreground = true;
    else if (flag->id == FLAG_NO_SNAPSHOTS)
        cli->sources.snapshots = false;
    else if (flag->id == FLAG_CONFIG)
        cli->sources.file = value;
    else if (flag->id == FLAG_LOG_CONFIG)
        cli->sources.log4j_file = value;
    else if (flag->id == FLAG_MODELS)
        take_models(cli, value, args);
    else
        cli_set(cli, flag->setting, value != NULL ? value : "true");
}

static void choose_action(struct cli *cli, enum flag_id id) {
    if (id == FLAG_HELP)
        print_help();
    else if (id == FLAG_VERSION)
        (void)puts("TorchServe Version is " FLAMBEAU_TORCHSERVE_VERSION);
    if (id != FLAG_START)
        cli->action = id == FLAG_STOP ? CLI_STOP : CLI_DONE;
}

bool cli_parse_torchserve(struct cli *cli, char **args, struct error *error) {
    cli->sources.mode = CONFIG_TORCHSERVE;
    cli->sources.snapshots = true;
    const struct flag *action = NULL;
    while (*args != NULL && (action == NULL || action->id != FLAG_HELP)) {
        struct str value = str_of(*args++);
        const struct flag *flag = find_flag(str_cut(&value, '='), error);
        if (flag == NULL)
            return false;
        if (flag->value != NULL && value.ptr == NULL && *args != NULL && !cli_is_flag(*args))
            value = str_of(*args++);
        if ((flag->value == NULL) != (value.ptr == NULL))
            return error_set(error, ERROR_BAD_REQUEST, "argument %s: expected %s", flag->name,
                             flag->value != NULL ? flag->value : "no value");
        if (flag->id > FLAG_STOP)
            apply_flag(cli, flag, value.ptr, &args);
        else if (action == NULL || action == flag || flag->id == FLAG_HELP)
            action = flag;
        else
            return error_set(error, ERROR_BAD_REQUEST, "argument %s: not allowed with argument %s",
                             flag->name, action->name);
    }
    choose_action(cli, action != NULL ? action->id : FLAG_START);
    return true;
}
