/* cli: the command lines of `flambeau` and `torchserve`. */
#pragma once

#include "config/config.h"

enum cli_action {
    CLI_START,
    CLI_STOP,
    CLI_PYTHON,  /* The command is one of those written in Python. */
    CLI_INSPECT, /* Report on a start-up instead of making it. */
    CLI_DONE,    /* Help or a version was printed. */
};

struct cli {
    enum cli_action action;
    bool foreground;
    struct config_sources sources;  /* Borrows from argv. */
    const char *inspected_workflow; /* For CLI_INSPECT. Part of the arguments, or NULL. */
};

/* The program's own name chooses the command. On a usage error it prints why and returns false.
 * Call cli_free either way. */
bool cli_parse(struct cli *cli, int argc, char **argv);
void cli_free(struct cli *cli);

/* The two halves of cli_parse. `args` ends in NULL and leaves out the program's name. */
bool cli_parse_flambeau(struct cli *cli, char **args, struct error *error);
bool cli_parse_torchserve(struct cli *cli, char **args, struct error *error);
/* Gives a setting a value, as a flag does. */
void cli_set(struct cli *cli, const char *setting, const char *text);
/* Whether an argument is a flag rather than a value. False for NULL. */
bool cli_is_flag(const char *argument);
