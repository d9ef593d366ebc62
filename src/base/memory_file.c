#include "base/memory_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

char *memory_file_new(const char *name, size_t size, int *fd) {
    *fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*fd < 0)
        return NULL;
    /* Without the seals, a process that shortened the file could crash this one. */
    void *mapping = MAP_FAILED;
    if (ftruncate(*fd, (off_t)size) == 0 &&
        fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
    if (mapping != MAP_FAILED)
        return mapping;
    close(*fd);
    *fd = -1;
    return NULL;
}

void memory_file_clear(char *start, size_t size) {
    madvise(start, size, MADV_REMOVE);
}
