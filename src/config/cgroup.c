#include "config/cgroup.h"

#include "base/fs.h"
#include "base/mem.h"
#include "base/units.h"

#define TABLE_BYTES_MAX (64 * MIB) /* A Kubernetes node can have very many mounts. */

static bool append_file(struct buf *text, const char *folder, const char *name) {
    char *path = mem_format("%s/%s", folder, name);
    struct error ignored;
    bool ok = fs_read(path, TABLE_BYTES_MAX, text, &ignored);
    free(path);
    return ok;
}

/* The files of both versions are read into the form "QUOTA PERIOD". */
static uint32_t quota_of(const char *folder) {
    struct buf text = {0};
    if (!append_file(&text, folder, "cpu.max") && append_file(&text, folder, "cpu.cfs_quota_us")) {
        buf_add_char(&text, ' ');
        append_file(&text, folder, "cpu.cfs_period_us");
    }
    struct str rest = buf_str(&text);
    int64_t quota = 0;
    int64_t period = 0;
    bool limited = str_to_int(str_trim(str_cut(&rest, ' ')), &quota) &&
                   str_to_int(str_trim(rest), &period) && quota > 0 && period > 0;
    buf_free(&text);
    return limited ? (uint32_t)min_u64((uint64_t)((quota - 1) / period) + 1, CGROUP_NO_QUOTA)
                   : CGROUP_NO_QUOTA;
}

static bool names_cpu(struct str list) {
    while (list.ptr != NULL) {
        if (str_is(str_cut(&list, ','), "cpu"))
            return true;
    }
    return false;
}

/* The group's path from /proc/self/cgroup, whose lines are "ID:CONTROLLERS:PATH", or NULL. */
static char *own_group(struct str groups, bool version_2) {
    while (groups.ptr != NULL) {
        struct str line = str_cut(&groups, '\n');
        struct str id = str_cut(&line, ':');
        struct str controllers = str_cut(&line, ':');
        if (version_2 ? str_is(id, "0") : names_cpu(controllers))
            return str_dup(line);
    }
    return NULL;
}

/* mountinfo writes a blank or a backslash in a path as a backslash and three octal digits. */
static void add_unescaped(struct buf *out, struct str path) {
    for (size_t i = 0; i < path.len; i++) {
        char byte = path.ptr[i];
        if (byte == '\\' && i + 3 < path.len) {
            byte = (char)strtol((char[]){path.ptr[i + 1], path.ptr[i + 2], path.ptr[i + 3], '\0'},
                                NULL, 8);
            i += 3;
        }
        buf_add_char(out, byte);
    }
}

/* A mount at `point` shows the groups from `top` down. In a container, `top` is often the
 * container's own group. */
static uint32_t quota_in_mount(const char *root, struct str top, struct str point,
                               const char *group) {
    struct buf shown = {0};
    struct buf folder = {0};
    add_unescaped(&shown, str_is(top, "/") ? STR("") : top);
    buf_add(&folder, str_of(root));
    add_unescaped(&folder, point);
    uint32_t quota = CGROUP_NO_QUOTA;
    /* A group outside the process's cgroup namespace has a path that starts with "/..". */
    if (str_starts(str_of(group), buf_cstr(&shown)) &&
        (group[shown.len] == '/' || group[shown.len] == '\0') &&
        !fs_is_within(group + shown.len, "/..")) {
        /* The first name is empty, and stands for the mount itself. */
        for (struct str names = str_of(group + shown.len); names.ptr != NULL;) {
            buf_add(&folder, str_cut(&names, '/'));
            quota = (uint32_t)min_u64(quota, quota_of(buf_cstr(&folder)));
            buf_add_char(&folder, '/');
        }
    }
    buf_free(&shown);
    buf_free(&folder);
    return quota;
}

/* `line` is "ID PARENT DEVICE TOP POINT OPTIONS [TAG...] - TYPE SOURCE OPTIONS". */
static uint32_t quota_by_line(const char *root, struct str line, struct str groups) {
    for (int skipped = 0; skipped < 3; skipped++)
        str_cut(&line, ' ');
    struct str top = str_cut(&line, ' ');
    struct str point = str_cut(&line, ' ');
    while (line.ptr != NULL && !str_is(str_cut(&line, ' '), "-")) {
    }
    struct str type = str_cut(&line, ' ');
    bool version_2 = str_is(type, "cgroup2");
    if (!version_2 && !(str_is(type, "cgroup") && names_cpu(str_after_last(line, ' '))))
        return CGROUP_NO_QUOTA;
    char *group = own_group(groups, version_2);
    uint32_t quota = group != NULL ? quota_in_mount(root, top, point, group) : CGROUP_NO_QUOTA;
    free(group);
    return quota;
}

uint32_t cgroup_cpu_quota(const char *root) {
    struct buf groups = {0};
    struct buf mounts = {0};
    uint32_t quota = CGROUP_NO_QUOTA;
    if (append_file(&groups, root, "proc/self/cgroup") &&
        append_file(&mounts, root, "proc/self/mountinfo")) {
        for (struct str rest = buf_str(&mounts); rest.ptr != NULL;)
            quota = (uint32_t)min_u64(quota,
                                      quota_by_line(root, str_cut(&rest, '\n'), buf_str(&groups)));
    }
    buf_free(&groups);
    buf_free(&mounts);
    return quota;
}
