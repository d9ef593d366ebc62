/* subcommand: the commands of `flambeau` that are written in Python. */
#pragma once

/* Replaces this process with Python. `args` starts with the command's name and ends in NULL.
 * Returns an exit status only if that fails. */
int subcommand_exec(char *const *args);
