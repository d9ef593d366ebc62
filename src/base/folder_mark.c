#include "base/folder_mark.h"

#include <fcntl.h>

/* An arbitrary offset, far from any byte that another program is likely to lock. */
#define FIRST_OFFSET INT64_C(0x464C414D00000000)
#define MARKS_PER_KIND (INT64_C(1) << 32U)

static struct flock range_of(short type, enum folder_mark_kind kind, uint32_t number) {
    bool any = number == FOLDER_MARK_ANY;
    return (struct flock){.l_type = type,
                          .l_whence = SEEK_SET,
                          .l_start = FIRST_OFFSET + kind * MARKS_PER_KIND + (any ? 0 : number),
                          .l_len = any ? MARKS_PER_KIND : 1};
}

int folder_mark_open(const char *folder) {
    return open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static void set_lock(int fd, struct flock range) {
    if (fd >= 0)
        (void)fcntl(fd, F_OFD_SETLK, &range);
}

void folder_mark_set(int fd, enum folder_mark_kind kind, uint32_t number) {
    set_lock(fd, range_of(F_RDLCK, kind, number));
}

bool folder_mark_is_seen(int fd, enum folder_mark_kind kind, uint32_t number) {
    struct flock range = range_of(F_WRLCK, kind, number);
    return fd >= 0 && fcntl(fd, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

/* A folder cannot be opened for writing, so it cannot take an exclusive lock. Instead, each process
 * sets its mark before it looks for another's, and so the later of two always sees the earlier. */
bool folder_mark_claim(int fd, enum folder_mark_kind kind, uint32_t number) {
    folder_mark_set(fd, kind, number);
    if (!folder_mark_is_seen(fd, kind, number))
        return true;
    set_lock(fd, range_of(F_UNLCK, kind, number));
    return false;
}
