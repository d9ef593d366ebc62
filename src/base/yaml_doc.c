#include "base/yaml_doc.h"

#include "base/fs.h"
#include "base/text.h"
#include "base/units.h"

#include <errno.h>
#include <yaml.h>

/* A list or mapping that is being filled. */
struct level {
    json_t *container;
    json_t *key; /* Read, and waiting for its value. */
    json_t *anchor;
    size_t nodes_before;
    size_t height; /* The most levels in any of its values. */
};

struct reader {
    struct level levels[JSONX_DEPTH_MAX];
    size_t depth;
    size_t nodes;
    json_t *anchors; /* Name to [value, node count, levels]. An alias shares the value. */
    json_t *root;
};

static bool is_one_of(struct str text, struct str words) {
    while (words.ptr != NULL) {
        if (str_equal_nocase(str_cut(&words, ' '), text))
            return true;
    }
    return false;
}

static json_t *parse_number(struct str text) {
    char digits[64];
    size_t len = 0;
    if (text.len >= sizeof digits || !str_has(STR("0123456789+-."), text.ptr[0]))
        return NULL;
    for (size_t i = 0; i < text.len; i++) {
        if (text.ptr[i] != '_')
            digits[len++] = text.ptr[i];
    }
    digits[len] = '\0';
    char *end = NULL;
    errno = 0;
    long long whole = strtoll(digits, &end, 0);
    if (*end == '\0' && errno == 0)
        return json_integer(whole);
    double real = strtod(digits, &end);
    return *end == '\0' && str_has(text, '.') ? json_real(real) : NULL;
}

static json_t *parse_scalar(const yaml_event_t *event) {
    struct str text = {(const char *)event->data.scalar.value, event->data.scalar.length};
    if (!event->data.scalar.plain_implicit)
        return jsonx_string(text);
    if (text.len == 0 || is_one_of(text, STR("~ null")))
        return json_null();
    if (is_one_of(text, STR("true yes on")))
        return json_true();
    if (is_one_of(text, STR("false no off")))
        return json_false();
    json_t *number = parse_number(text);
    return number != NULL ? number : jsonx_string(text);
}

static void merge(json_t *mapping, json_t *source) {
    json_object_update_missing(mapping, source);
    for (size_t i = 0; i < json_array_size(source); i++)
        json_object_update_missing(mapping, json_array_get(source, i));
}

/* Puts a finished value into its parent, and takes over the caller's reference to it. */
static void place(struct reader *reader, json_t *value, size_t height) {
    if (reader->depth == 0) {
        reader->root = value;
        return;
    }
    struct level *level = &reader->levels[reader->depth - 1];
    level->height = max_u64(level->height, height);
    if (json_is_array(level->container)) {
        json_array_append_new(level->container, value);
    } else if (level->key == NULL) {
        level->key = value;
    } else {
        char *key = jsonx_dup_text(level->key);
        if (key != NULL && strcmp(key, "<<") == 0)
            merge(level->container, value);
        else if (key != NULL)
            json_object_set(level->container, key, value);
        free(key);
        json_decref(value);
        json_decref(level->key);
        level->key = NULL;
    }
}

static void finish(struct reader *reader, json_t *value, const char *anchor, size_t nodes,
                   size_t height) {
    if (anchor != NULL)
        json_object_set_new(reader->anchors, anchor,
                            json_pack("[OII]", value, (json_int_t)nodes, (json_int_t)height));
    place(reader, value, height);
}

static bool too_deep(struct error *error) {
    return error_set(error, ERROR_BAD_REQUEST, "it is nested deeper than the limit of %d levels",
                     JSONX_DEPTH_MAX);
}

static bool open_level(struct reader *reader, const yaml_event_t *event, struct error *error) {
    if (reader->depth == JSONX_DEPTH_MAX)
        return too_deep(error);
    bool mapping = event->type == YAML_MAPPING_START_EVENT;
    const yaml_char_t *anchor =
        mapping ? event->data.mapping_start.anchor : event->data.sequence_start.anchor;
    reader->levels[reader->depth++] =
        (struct level){.container = mapping ? json_object() : json_array(),
                       .anchor = jsonx_string(str_of((const char *)anchor)),
                       .nodes_before = reader->nodes++};
    return true;
}

static void close_level(struct reader *reader) {
    struct level level = reader->levels[--reader->depth];
    finish(reader, level.container, json_string_value(level.anchor),
           reader->nodes - level.nodes_before, level.height + 1);
    json_decref(level.anchor);
    json_decref(level.key);
}

static bool follow_alias(struct reader *reader, const char *name, struct error *error) {
    json_t *entry = json_object_get(reader->anchors, name);
    if (entry == NULL)
        return error_set(error, ERROR_BAD_REQUEST, "the alias *%s has no anchor before it", name);
    size_t height = (size_t)json_integer_value(json_array_get(entry, 2));
    if (reader->depth + height > JSONX_DEPTH_MAX)
        return too_deep(error);
    reader->nodes += (size_t)json_integer_value(json_array_get(entry, 1));
    place(reader, json_incref(json_array_get(entry, 0)), height);
    return true;
}

static bool take_event(struct reader *reader, const yaml_event_t *event, struct error *error) {
    switch (event->type) {
    case YAML_DOCUMENT_START_EVENT:
        return reader->root == NULL ||
               error_set(error, ERROR_BAD_REQUEST, "it holds more than one document");
    case YAML_MAPPING_START_EVENT:
    case YAML_SEQUENCE_START_EVENT:
        return open_level(reader, event, error);
    case YAML_MAPPING_END_EVENT:
    case YAML_SEQUENCE_END_EVENT:
        close_level(reader);
        return true;
    case YAML_SCALAR_EVENT:
        reader->nodes++;
        finish(reader, parse_scalar(event), (const char *)event->data.scalar.anchor, 1, 0);
        return true;
    case YAML_ALIAS_EVENT:
        return follow_alias(reader, (const char *)event->data.alias.anchor, error);
    default:
        return true;
    }
}

static bool read_events(struct reader *reader, yaml_parser_t *parser, struct error *error) {
    for (bool ended = false; !ended;) {
        yaml_event_t event;
        if (!yaml_parser_parse(parser, &event))
            return error_set(error, ERROR_BAD_REQUEST, "invalid YAML at line %zu: %s",
                             parser->problem_mark.line + 1, parser->problem);
        bool ok = take_event(reader, &event, error);
        ended = event.type == YAML_STREAM_END_EVENT;
        yaml_event_delete(&event);
        if (!ok)
            return false;
        if (reader->nodes > YAML_DOC_NODES_MAX)
            return error_set(error, ERROR_BAD_REQUEST,
                             "with its aliases expanded it is above the limit of %d values",
                             YAML_DOC_NODES_MAX);
    }
    return true;
}

json_t *yaml_doc_parse(struct str contents, struct error *error) {
    /* libyaml can decode too, but it refuses Latin-1 and damaged UTF-16, and it takes a repeated
     * byte-order mark for indentation. */
    struct buf text = {0};
    if (!text_add_file(&text, contents, error))
        return NULL;
    yaml_parser_t parser;
    CHECK(yaml_parser_initialize(&parser));
    yaml_parser_set_input_string(&parser, (const unsigned char *)buf_str(&text).ptr, text.len);
    struct reader reader = {.anchors = json_object()};
    bool ok = read_events(&reader, &parser, error);
    while (reader.depth > 0)
        close_level(&reader);
    json_decref(reader.anchors);
    yaml_parser_delete(&parser);
    buf_free(&text);
    if (ok && reader.root != NULL && !json_is_null(reader.root))
        return reader.root;
    json_decref(reader.root);
    return ok ? json_object() : NULL;
}

json_t *yaml_doc_read(const char *path, struct error *error) {
    struct buf contents = {0};
    json_t *document = fs_read(path, YAML_DOC_BYTES_MAX, &contents, error)
                           ? yaml_doc_parse(buf_str(&contents), error)
                           : NULL;
    buf_free(&contents);
    return document;
}
