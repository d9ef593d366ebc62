#include "cli/inspect.h"
#include "cli/launcher.h"
#include "cli/subcommand.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define EXIT_USAGE 2

/* Opens /dev/null on any standard descriptor that the caller closed. Otherwise the next socket
 * would get that number, and printed text would go to it. */
static void fill_standard_descriptors(void) {
    int fd = 0;
    while (fd >= 0 && fd <= STDERR_FILENO)
        fd = open("/dev/null", O_RDWR);
    if (fd >= 0)
        close(fd);
}

int main(int argc, char **argv) {
    fill_standard_descriptors();
    struct cli cli;
    int status = EXIT_SUCCESS;
    if (!cli_parse(&cli, argc, argv))
        status = EXIT_USAGE;
    else if (cli.action == CLI_START)
        status = launcher_start(&cli);
    else if (cli.action == CLI_STOP)
        status = launcher_stop();
    else if (cli.action == CLI_PYTHON)
        status = subcommand_exec(argv + 1);
    else if (cli.action == CLI_INSPECT)
        inspect_run(&cli.sources, cli.inspected_workflow);
    cli_free(&cli);
    return status;
}
