#include "store/unpack.h"

#include "base/fs.h"
#include "base/mem.h"
#include "base/units.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <inttypes.h>
#include <locale.h>
#include <unistd.h>
#include <zlib.h>

#define BLOCK_BYTES (256 * KIB)
#define NAME_BYTES_MAX 2048
#define NAME_DEPTH_MAX 64
#define LINKS_BYTES_MAX (16 * MIB)

struct unpacker {
    struct archive *archive;
    char *root;
    const struct unpack_limits *limits;
    uint64_t bytes;
    uint32_t checksum;
    char *block;
    /* Symbolic links are made last, so that no entry can be written through one. */
    struct strlist link_names;
    struct strlist link_targets;
    uint64_t link_bytes;
};

bool unpack_name_is_confined(const char *name) {
    for (struct str rest = str_of(name); rest.ptr != NULL;) {
        if (str_is(str_cut(&rest, '/'), ".."))
            return false;
    }
    return name[0] != '/';
}

static bool damaged(const struct unpacker *unpacker, struct error *error) {
    const char *reason = archive_error_string(unpacker->archive);
    return error_set(error, ERROR_INVALID_MODEL, "it is damaged, or is not a model archive (%s)",
                     reason != NULL ? reason : "it ends too soon");
}

static bool check_name(const char *name, struct error *error) {
    if (name == NULL)
        return error_set(error, ERROR_INVALID_MODEL, "an entry's name cannot be decoded");
    size_t depth = 0;
    for (const char *byte = name; *byte != '\0'; byte++)
        depth += *byte == '/';
    if (strlen(name) > NAME_BYTES_MAX || depth > NAME_DEPTH_MAX)
        return error_set(error, ERROR_INVALID_MODEL,
                         "an entry's name is above the limit of %d bytes or %d folders",
                         NAME_BYTES_MAX, NAME_DEPTH_MAX);
    return unpack_name_is_confined(name) ||
           error_set(error, ERROR_INVALID_MODEL, "the entry %s points outside the archive", name);
}

static bool check_size(const struct unpacker *unpacker, uint64_t more_bytes, struct error *error) {
    if (atomic_load(unpacker->limits->cancelled))
        return error_set(error, ERROR_UNAVAILABLE, "the server is shutting down");
    return more_bytes <= unpacker->limits->bytes_max - unpacker->bytes ||
           error_set(error, ERROR_INVALID_MODEL,
                     "it unpacks to more than max_archive_size, which is %" PRIu64 " bytes",
                     unpacker->limits->bytes_max);
}

static void add_to_checksum(struct unpacker *unpacker, struct str bytes) {
    unpacker->checksum = (uint32_t)crc32_z(unpacker->checksum, (const Bytef *)bytes.ptr, bytes.len);
}

static bool write_file(struct unpacker *unpacker, const char *path, struct error *error) {
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (fd < 0)
        return fs_error(error, "create", path);
    bool ok = true;
    for (la_ssize_t count = 1; ok && count != 0;) {
        count = archive_read_data(unpacker->archive, unpacker->block, BLOCK_BYTES);
        ok = (count >= 0 || damaged(unpacker, error)) &&
             check_size(unpacker, (uint64_t)count, error) &&
             (fs_write_all(fd, (struct str){unpacker->block, (size_t)count}) ||
              fs_error(error, "write", path));
        unpacker->bytes += ok ? (uint64_t)count : 0;
        add_to_checksum(unpacker, (struct str){unpacker->block, ok ? (size_t)count : 0});
    }
    return (close(fd) == 0 || !ok || fs_error(error, "write", path)) && ok;
}

static bool make_hard_link(const struct unpacker *unpacker, const char *path, const char *target,
                           struct error *error) {
    if (!check_name(target, error))
        return false;
    char *existing = mem_format("%s/%s", unpacker->root, target);
    bool ok = link(existing, path) == 0 ||
              error_set(error, ERROR_INVALID_MODEL, "a link names %s, which it lacks", target);
    free(existing);
    return ok;
}

/* Links are kept in memory until the end. Limit their total size, or a small compressed archive
 * could fill gigabytes. */
static bool keep_symbolic_link(struct unpacker *unpacker, const char *name, const char *target,
                               struct error *error) {
    unpacker->link_bytes += strlen(name) + strlen(target);
    if (unpacker->link_bytes > LINKS_BYTES_MAX)
        return error_set(error, ERROR_INVALID_MODEL,
                         "its links' names and targets are above the limit of 16 MiB");
    add_to_checksum(unpacker, str_of(target));
    strlist_add(&unpacker->link_names, "%s", name);
    strlist_add(&unpacker->link_targets, "%s", target);
    return true;
}

static bool make_parent(char *path, struct error *error) {
    char *slash = strrchr(path, '/');
    *slash = '\0';
    bool ok = fs_make_dirs(path, error);
    *slash = '/';
    return ok;
}

static bool place_entry(struct unpacker *unpacker, struct archive_entry *entry, char *path,
                        struct error *error) {
    const char *name = archive_entry_pathname(entry);
    mode_t type = archive_entry_filetype(entry);
    if (type == AE_IFDIR)
        return fs_make_dirs(path, error);
    if (!make_parent(path, error))
        return false;
    if (archive_entry_hardlink(entry) != NULL)
        return make_hard_link(unpacker, path, archive_entry_hardlink(entry), error);
    if (type == AE_IFLNK && archive_entry_symlink(entry) != NULL)
        return keep_symbolic_link(unpacker, name, archive_entry_symlink(entry), error);
    if (type != AE_IFREG)
        return error_set(error, ERROR_INVALID_MODEL, "%s is not a file, folder or link", name);
    return check_size(unpacker, (uint64_t)archive_entry_size(entry), error) &&
           write_file(unpacker, path, error);
}

static bool unpack_entries(struct unpacker *unpacker, struct error *error) {
    for (uint64_t count = 1;; count++) {
        struct archive_entry *entry = NULL;
        int status = archive_read_next_header(unpacker->archive, &entry);
        if (status == ARCHIVE_EOF)
            return true;
        if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
            return damaged(unpacker, error);
        if (count > unpacker->limits->entries_max)
            return error_set(error, ERROR_INVALID_MODEL,
                             "it has more than max_archive_entries, which is %" PRIu64,
                             unpacker->limits->entries_max);
        if (!check_name(archive_entry_pathname(entry), error))
            return false;
        add_to_checksum(unpacker, str_of(archive_entry_pathname(entry)));
        char *path = mem_format("%s/%s", unpacker->root, archive_entry_pathname(entry));
        bool ok = place_entry(unpacker, entry, path, error);
        free(path);
        if (!ok)
            return false;
    }
}

/* Makes all the links in a first pass, and checks their targets in a second, because one link can
 * change where another leads. Every link's parent already exists as a real folder, so no link is
 * made through another. */
static bool make_symbolic_links(const struct unpacker *unpacker, struct error *error) {
    for (size_t i = 0; i < 2 * unpacker->link_names.count; i++) {
        size_t index = i % unpacker->link_names.count;
        const char *name = unpacker->link_names.items[index];
        char *path = mem_format("%s/%s", unpacker->root, name);
        char *real = i != index ? realpath(path, NULL) : NULL;
        bool ok = i == index ? symlink(unpacker->link_targets.items[index], path) == 0
                             : real != NULL && fs_is_within(real, unpacker->root);
        free(real);
        free(path);
        if (!ok)
            return error_set(error, ERROR_INVALID_MODEL,
                             "the link %s points outside the archive or replaces a file", name);
    }
    return true;
}

bool unpack_archive(const char *path, const char *folder, const struct unpack_limits *limits,
                    uint32_t *checksum, struct error *error) {
    struct unpacker unpacker = {.root = realpath(folder, NULL), .limits = limits};
    int fd = unpacker.root != NULL ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0) {
        fs_error(error, "read", unpacker.root != NULL ? path : folder);
        free(unpacker.root);
        return false;
    }
    /* libarchive converts names to the thread's locale, and the "C" locale cannot hold UTF-8
     * names. */
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    locale_t before = uselocale(utf8);
    unpacker.block = mem_resize(NULL, BLOCK_BYTES);
    unpacker.archive = archive_read_new();
    CHECK(unpacker.archive != NULL);
    archive_read_support_format_zip_seekable(unpacker.archive);
    archive_read_support_format_tar(unpacker.archive);
    archive_read_support_filter_gzip(unpacker.archive);

    bool ok = (archive_read_open_fd(unpacker.archive, fd, BLOCK_BYTES) == ARCHIVE_OK ||
               damaged(&unpacker, error)) &&
              unpack_entries(&unpacker, error) && make_symbolic_links(&unpacker, error);

    *checksum = unpacker.checksum;
    archive_read_free(unpacker.archive);
    close(fd);
    uselocale(before);
    if (utf8 != NULL)
        freelocale(utf8);
    strlist_free(&unpacker.link_names);
    strlist_free(&unpacker.link_targets);
    free(unpacker.block);
    free(unpacker.root);
    return ok;
}
