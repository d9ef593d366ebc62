#include "cli/cli.h"

#include <stdio.h>

bool cli_parse(struct cli *cli, int argc, char **argv) {
    *cli = (struct cli){.sources.flags = json_object()};
    bool torchserve = argc > 0 && str_is(str_after_last(str_of(argv[0]), '/'), "torchserve");
    char **args = argv + (argc > 0);
    struct error error;
    if (torchserve ? cli_parse_torchserve(cli, args, &error)
                   : cli_parse_flambeau(cli, args, &error))
        return true;
    const char *program = torchserve ? "torchserve" : "flambeau";
    (void)fprintf(stderr, "usage: see %s --help\n%s: error: %s\n", program, program, error.message);
    return false;
}

void cli_free(struct cli *cli) {
    json_decref(cli->sources.flags);
    strlist_free(&cli->sources.models);
}

void cli_set(struct cli *cli, const char *setting, const char *text) {
    json_object_set_new(cli->sources.flags, setting, json_string_nocheck(text));
}

bool cli_is_flag(const char *argument) {
    return argument != NULL && argument[0] == '-' && argument[1] != '\0';
}
