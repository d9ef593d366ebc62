/* memory_file: memory that another process can read or write through a descriptor. */
#pragma once

#include <stddef.h>

/* Returns the mapping of a new file of `size` zeros, which nobody can resize, and its descriptor in
 * `fd`. A page takes memory only once it is used. Returns NULL if the system refuses. */
char *memory_file_new(const char *name, size_t size, int *fd);
/* Gives whole pages back to the system. They then read as zeros. */
void memory_file_clear(char *start, size_t size);
