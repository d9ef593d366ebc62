#include "api/keys.h"

#include "api/key_file.h"
#include "base/clock.h"
#include "base/fs.h"
#include "base/list.h"
#include "base/log.h"
#include "base/task.h"
#include "base/units.h"
#include "request/headers.h"

#include <openssl/crypto.h>
#include <openssl/rand.h>

#define GENERATED_CHARS 32
#define KEY_CHARS_MIN 16
#define KEY_CHARS_MAX 512

static const struct {
    enum key_kind kind;
    const char *name;
    const char *variable;
} kinds[] = {
    {KEY_MANAGEMENT, "management", "FLAMBEAU_MANAGEMENT_KEY"},
    {KEY_INFERENCE, "inference", "FLAMBEAU_INFERENCE_KEY"},
    {KEY_API, "API", "FLAMBEAU_API_KEY"},
};

struct key {
    char text[KEY_CHARS_MAX + 1];
    bool supplied;
    int64_t expires_ms; /* Since the epoch. */
};

struct key_set {
    struct key keys[COUNT_OF(kinds)];
};

struct rotation {
    struct list link;
    size_t index;
    struct request *request;
};

struct keys {
    uv_loop_t *loop;
    int64_t lifetime_ms;
    struct key_set current;
    struct key_file file;
    struct list rotations; /* The first rotation is the one being written. */

    /* The writing task owns these fields during a rotation. */
    struct key_set next;
    bool written;
    struct error error;
};

static void generate(const struct keys *keys, struct key_set *set, size_t index) {
    static const char alphabet[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    struct key *key = &set->keys[index];
    unsigned char bytes[GENERATED_CHARS];
    CHECK(RAND_bytes(bytes, sizeof bytes) == 1);
    *key = (struct key){.expires_ms = kinds[index].kind == KEY_API
                                          ? INT64_MAX
                                          : clock_epoch_ms() + keys->lifetime_ms};
    for (size_t i = 0; i < GENERATED_CHARS; i++)
        key->text[i] = alphabet[bytes[i] % 64];
}

/* The file holds only the generated keys, not the supplied ones. */
static void format_file(const struct key_set *set, struct buf *out) {
    json_t *root = json_object();
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const struct key *key = &set->keys[i];
        if (key->supplied)
            continue;
        json_t *entry = json_pack("{ss}", "key", key->text);
        if (key->expires_ms != INT64_MAX)
            json_object_set_new(entry, "expiration time", jsonx_utc_time(key->expires_ms));
        json_object_set_new(root, kinds[i].name, entry);
    }
    jsonx_dump(out, root, JSON_INDENT(2));
    buf_add_char(out, '\n');
    json_decref(root);
}

static bool write_file(const struct keys *keys, const struct key_set *set, struct error *error) {
    struct buf contents = {0};
    format_file(set, &contents);
    bool ok = fs_write_private(keys->file.name, buf_str(&contents), error);
    buf_free(&contents);
    return ok;
}

static bool take_supplied(struct key *key, struct str text, const char *source,
                          struct error *error) {
    text = str_trim(text);
    bool printable = true;
    for (size_t i = 0; i < text.len; i++)
        printable = printable && text.ptr[i] > ' ' && text.ptr[i] < 0x7F;
    if (!printable || text.len < KEY_CHARS_MIN || text.len > KEY_CHARS_MAX)
        return error_set(error, ERROR_BAD_REQUEST,
                         "a key in %s must be %d to %d ASCII characters, without blanks", source,
                         KEY_CHARS_MIN, KEY_CHARS_MAX);
    *key = (struct key){.supplied = true, .expires_ms = INT64_MAX};
    memcpy(key->text, text.ptr, text.len);
    return true;
}

static bool take_entries(struct key_set *set, json_t *root, const char *path, struct error *error) {
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach (root, name, entry) {
        size_t i = 0;
        while (i < COUNT_OF(kinds) && !str_is_nocase(str_of(name), kinds[i].name))
            i++;
        if (i == COUNT_OF(kinds))
            return error_set(error, ERROR_BAD_REQUEST,
                             "%s may name only the keys inference, management and API", path);
        const json_t *text = json_is_object(entry) ? json_object_get(entry, "key") : entry;
        if (!take_supplied(&set->keys[i], jsonx_str(text), path, error))
            return false;
    }
    return true;
}

static bool read_supplied_file(struct key_set *set, const char *path, struct error *error) {
    struct buf contents = {0};
    bool ok = fs_read(path, 64 * KIB, &contents, error);
    json_t *root = ok ? jsonx_parse_lenient(buf_str(&contents), error) : NULL;
    /* The parser's own message would quote the file, and so perhaps a key. */
    if (ok && json_object_size(root) == 0)
        ok = error_set(error, ERROR_BAD_REQUEST,
                       "token_key_file %s must be JSON like {\"inference\": {\"key\": \"...\"}}",
                       path);
    ok = ok && take_entries(set, root, path, error);
    json_decref(root);
    buf_free(&contents);
    return ok;
}

static bool fill_keys(struct keys *keys, const struct config *config, struct error *error) {
    struct key_set *set = &keys->current;
    const char *path = config->token_key_file;
    if (path != NULL && !read_supplied_file(set, path, error))
        return false;
    bool needs_file = false;
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const char *text = getenv(kinds[i].variable);
        if (text != NULL && !take_supplied(&set->keys[i], str_of(text), kinds[i].variable, error))
            return false;
        if (!set->keys[i].supplied)
            generate(keys, set, i);
        /* The API key is only used to replace other generated keys. If it is the only generated
         * key, no file is needed. */
        needs_file = needs_file || (!set->keys[i].supplied && kinds[i].kind != KEY_API);
    }
    if (!needs_file)
        return true;
    if (!key_file_choose(&keys->file, config, error))
        return false;
    if (!write_file(keys, set, error))
        return error_detail(error, "start in a writable folder, or supply FLAMBEAU_INFERENCE_KEY "
                                   "and FLAMBEAU_MANAGEMENT_KEY");
    log_info("Token authorization is on. The keys are in %s", keys->file.name);
    return true;
}

struct keys *keys_new(uv_loop_t *loop, const struct config *config, struct error *error) {
    struct keys *keys = mem_zeroed(sizeof *keys);
    keys->loop = loop;
    keys->lifetime_ms = (int64_t)(config->token_expiration_min * 60000);
    list_init(&keys->rotations);
    key_file_open(&keys->file, config);
    if (fill_keys(keys, config, error))
        return keys;
    keys_free(keys);
    return NULL;
}

void keys_free(struct keys *keys) {
    if (keys == NULL)
        return;
    struct buf contents = {0};
    format_file(&keys->current, &contents);
    key_file_close(&keys->file, buf_str(&contents));
    buf_free(&contents);
    free(keys);
}

unsigned keys_presented(const struct keys *keys, const struct request *request, unsigned *expired) {
    *expired = 0;
    struct str value = headers_get(buf_str(&request->headers), "authorization");
    if (!str_starts(value, "Bearer ") && !str_starts(value, "Bearer\t"))
        return 0;
    value = str_trim(str_skip(value, strlen("Bearer")));
    unsigned valid = 0;
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const struct key *key = &keys->current.keys[i];
        if (value.len == strlen(key->text) && CRYPTO_memcmp(value.ptr, key->text, value.len) == 0)
            *(clock_epoch_ms() < key->expires_ms ? &valid : expired) |= kinds[i].kind;
    }
    return valid;
}

static void write_next(void *data) {
    struct keys *keys = data;
    keys->written = write_file(keys, &keys->next, &keys->error);
}

static void on_written(void *data);

static void start_rotation(struct keys *keys) {
    keys->next = keys->current;
    generate(keys, &keys->next, CONTAINER_OF(keys->rotations.next, struct rotation, link)->index);
    task_run(keys->loop, write_next, on_written, keys);
}

static void on_written(void *data) {
    struct keys *keys = data;
    struct rotation *rotation = CONTAINER_OF(list_pop(&keys->rotations), struct rotation, link);
    if (keys->written) {
        keys->current = keys->next;
        request_reply(rotation->request, &(struct reply){.status = 200,
                                                         .content_type = STR("application/json"),
                                                         .body = STR("\n")});
    } else {
        request_fail(rotation->request, &keys->error);
    }
    free(rotation);
    if (!list_empty(&keys->rotations))
        start_rotation(keys);
}

void keys_rotate(struct keys *keys, enum key_kind kind, struct request *request) {
    size_t index = 0;
    while (kinds[index].kind != kind)
        index++;
    if (keys->current.keys[index].supplied) {
        struct error error;
        error_set(&error, ERROR_BAD_REQUEST,
                  "The %s key was supplied by the operator, and cannot be replaced here.",
                  kinds[index].name);
        request_fail(request, &error);
        return;
    }
    struct rotation *rotation = mem_zeroed(sizeof *rotation);
    rotation->index = index;
    rotation->request = request;
    bool idle = list_empty(&keys->rotations);
    list_append(&keys->rotations, &rotation->link);
    if (idle)
        start_rotation(keys);
}
