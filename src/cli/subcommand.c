#include "cli/subcommand.h"

#include "base/python.h"
#include "base/strlist.h"
#include "cli/launcher.h"
#include "config/machine.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uv.h>

int subcommand_exec(char *const *args) {
    /* Python will exec this program again as the server, often as process 1. A stop signal that
     * arrives meanwhile must not be lost. */
    if (strcmp(*args, "sagemaker") == 0)
        launcher_hold_signals();
    char program[PATH_MAX];
    size_t size = sizeof program;
    char *python = machine_python();
    struct strlist argv = {0};
    strlist_add(&argv, "%s", python);
    strlist_add(&argv, "-c");
    strlist_add(&argv, "%s", PYTHON_CALL_MAIN("flambeau.commands"));
    strlist_add(&argv, "%s", uv_exepath(program, &size) == 0 ? program : "flambeau");
    for (; *args != NULL; args++)
        strlist_add(&argv, "%s", *args);
    execvp(python, argv.items);
    (void)fprintf(stderr, "flambeau: cannot run %s: %s\n", python, strerror(errno));
    strlist_free(&argv);
    free(python);
    return EXIT_FAILURE;
}
