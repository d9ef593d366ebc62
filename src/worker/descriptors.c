#include "worker/descriptors.h"

#include "base/check.h"

#include <sys/socket.h>

bool descriptors_send(int socket_fd, struct str bytes, const int *fds, size_t count) {
    CHECK(count <= DESCRIPTORS_MAX);
    union {
        char bytes[CMSG_SPACE(DESCRIPTORS_MAX * sizeof(int))];
        struct cmsghdr head;
    } control = {0};
    control.head = (struct cmsghdr){.cmsg_len = CMSG_LEN(count * sizeof(int)),
                                    .cmsg_level = SOL_SOCKET,
                                    .cmsg_type = SCM_RIGHTS};
    memcpy(control.bytes + CMSG_LEN(0), fds, count * sizeof(int));
    struct iovec text = {(char *)bytes.ptr, bytes.len};
    struct msghdr message = {.msg_iov = &text,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_SPACE(count * sizeof(int))};
    return sendmsg(socket_fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}
