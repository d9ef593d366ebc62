#include "workflow/workflow_spec.h"

#include "base/mem.h"
#include "base/text.h"
#include "base/yaml_doc.h"
#include "config/model_options.h"

#include <inttypes.h>

#define INVALID "Invalid workflow specification: "

static const struct key {
    const char *name;
    size_t offset;
    int64_t min;
    int64_t max;
} keys[] = {
#define FIELD(field) offsetof(struct workflow_options, field)
    {"min-workers", FIELD(min_workers), 0, INT32_MAX},
    {"max-workers", FIELD(max_workers), 0, MODEL_WORKERS_MAX},
    {"batch-size", FIELD(batch_size), 1, INT32_MAX},
    {"max-batch-delay", FIELD(batch_delay_ms), 0, INT32_MAX},
    {"retry-attempts", FIELD(retries), 0, WORKFLOW_RETRIES_MAX},
    {"timeout-ms", FIELD(timeout_ms), 1, INT32_MAX},
};

static const struct workflow_options built_in = {.min_workers = 1,
                                                 .max_workers = 1,
                                                 .batch_size = 1,
                                                 .batch_delay_ms = -1,
                                                 .retries = 1,
                                                 .timeout_ms = 10000};

static bool is_key(const char *name) {
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (strcmp(keys[i].name, name) == 0)
            return true;
    }
    return false;
}

static const char *nearest_key(const char *name) {
    struct text_nearest nearest = {.typed = str_of(name)};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        text_nearest_offer(&nearest, keys[i].name);
    return nearest.name;
}

/* `model` is empty for the defaults. */
static bool read_options(struct workflow_options *options, const json_t *mapping, const char *model,
                         struct error *error) {
    for (const struct key *key = keys; key < keys + COUNT_OF(keys); key++) {
        const json_t *value = json_object_get(mapping, key->name);
        int64_t number = 0;
        if (value == NULL || json_is_null(value))
            continue;
        if (!jsonx_to_int(value, &number) || number < key->min || number > key->max)
            return error_set(error, ERROR_BAD_REQUEST,
                             INVALID "models.%s%s%s must be a whole number from %" PRId64
                                     " to %" PRId64 ".",
                             model, model[0] != '\0' ? "." : "", key->name, key->min, key->max);
        memcpy((char *)options + key->offset, &number, sizeof number);
    }
    return true;
}

static bool read_defaults(struct workflow_spec *spec, json_t *models, struct error *error) {
    if (models != NULL && !json_is_null(models) && !json_is_object(models))
        return error_set(error, ERROR_BAD_REQUEST, INVALID "models must be a mapping.");
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (models, name, value) {
        if (!json_is_object(value) && !is_key(name))
            return error_set(error, ERROR_BAD_REQUEST,
                             INVALID "models.%s is neither a mapping with a url, nor a default "
                                     "such as %s.",
                             name, nearest_key(name));
    }
    spec->defaults = built_in;
    return read_options(&spec->defaults, models, "", error);
}

static bool read_node(struct workflow_spec *spec, struct workflow_node *node, json_t *model,
                      struct strlist *warnings, struct error *error) {
    if (!json_is_object(model)) {
        node->options = built_in;
        node->options.retries = spec->defaults.retries;
        node->options.timeout_ms = spec->defaults.timeout_ms;
        return true;
    }
    struct str url = str_trim(jsonx_str(json_object_get(model, "url")));
    if (url.len == 0 || str_has(url, '\0'))
        return error_set(error, ERROR_BAD_REQUEST, INVALID "models.%s.url must name an archive.",
                         node->name);
    node->url = arena_copy(&spec->arena, url).ptr;
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (model, name, value) {
        if (strcmp(name, "url") == 0 || is_key(name))
            continue;
        strlist_add(warnings, "models.%s.%s is ignored; did you mean %s?", node->name, name,
                    nearest_key(name));
        break; /* Warn only once for each model, so that the log stays bounded. */
    }
    node->options = spec->defaults;
    return read_options(&node->options, model, node->name, error);
}

/* Adds the node if it is new. */
static bool find_node(struct workflow_spec *spec, const char *name, uint32_t *index,
                      struct error *error) {
    for (*index = 0; *index < spec->node_count; (*index)++) {
        if (strcmp(spec->nodes[*index].name, name) == 0)
            return true;
    }
    if (spec->node_count == WORKFLOW_NODES_MAX)
        return error_set(error, ERROR_BAD_REQUEST, INVALID "dag is above the limit of %d nodes.",
                         WORKFLOW_NODES_MAX);
    if (name[0] == '\0' || strlen(name) > WORKFLOW_NAME_BYTES_MAX)
        return error_set(error, ERROR_BAD_REQUEST,
                         INVALID "a node's name in dag must have from 1 to %d bytes.",
                         WORKFLOW_NAME_BYTES_MAX);
    spec->nodes[spec->node_count++] =
        (struct workflow_node){.name = arena_copy(&spec->arena, str_of(name)).ptr};
    return true;
}

static bool add_edge(struct workflow_spec *spec, struct workflow_node *from, const char *name,
                     struct error *error) {
    uint32_t to = 0;
    if (!find_node(spec, name, &to, error))
        return false;
    if (&spec->nodes[to] == from) {
        error_set(error, ERROR_INVALID_GRAPH, "Self loop exception");
        return error_detail(error, "dag.%s lists itself", name);
    }
    for (uint32_t i = 0; i < from->successor_count; i++) {
        if (from->successors[i] == to) {
            error_set(error, ERROR_INVALID_GRAPH, "loop exception");
            return error_detail(error, "dag.%s lists %s twice", from->name, name);
        }
    }
    from->successors[from->successor_count++] = to;
    spec->nodes[to].predecessor_count++;
    spec->edge_count++;
    return true;
}

static bool read_successors(struct workflow_spec *spec, struct workflow_node *node,
                            const json_t *list, struct buf *shown, struct error *error) {
    size_t count = json_array_size(list);
    bool valid = json_is_array(list) || json_is_null(list);
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_array_get(list, i);
        valid = valid && !json_is_array(item) && !json_is_object(item) &&
                json_string_length(item) <= WORKFLOW_NAME_BYTES_MAX;
    }
    if (!valid)
        return error_set(error, ERROR_BAD_REQUEST,
                         INVALID "dag.%s must be a list of names, each of up to %d bytes.",
                         node->name, WORKFLOW_NAME_BYTES_MAX);
    if (spec->edge_count + count > WORKFLOW_EDGES_MAX)
        return error_set(error, ERROR_BAD_REQUEST, INVALID "dag is above the limit of %d edges.",
                         WORKFLOW_EDGES_MAX);
    node->successors = arena_alloc(&spec->arena, count * sizeof *node->successors);
    buf_format(shown, "%s%s=[", shown->len > 1 ? ", " : "", node->name);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        char *name = jsonx_dup_text(json_array_get(list, i));
        buf_format(shown, "%s%s", i > 0 ? ", " : "", name != NULL ? name : "null");
        ok = name == NULL || str_trim(str_of(name)).len == 0 || add_edge(spec, node, name, error);
        free(name);
    }
    buf_add_char(shown, ']');
    return ok;
}

static bool read_graph(struct workflow_spec *spec, json_t *dag, struct error *error) {
    if (json_object_size(dag) == 0)
        return error_set(error, ERROR_BAD_REQUEST,
                         INVALID "dag must be a mapping with at least one node.");
    spec->nodes = arena_alloc(&spec->arena, WORKFLOW_NODES_MAX * sizeof *spec->nodes);
    struct buf shown = {0};
    buf_add_char(&shown, '{');
    bool ok = true;
    const char *name = NULL;
    json_t *list = NULL;
    json_object_foreach (dag, name, list) {
        uint32_t index = 0;
        ok = ok && find_node(spec, name, &index, error) &&
             read_successors(spec, &spec->nodes[index], list, &shown, error);
    }
    buf_add_char(&shown, '}');
    spec->shown = arena_copy(&spec->arena, buf_str(&shown));
    buf_free(&shown);
    return ok;
}

/* Checks for one start node and no cycle, by walking the graph as a request would. A node that the
 * walk never reaches is in a cycle, or follows one. */
static bool check_graph(struct workflow_spec *spec, struct error *error) {
    uint32_t reached[WORKFLOW_NODES_MAX];
    uint32_t arrived[WORKFLOW_NODES_MAX] = {0};
    uint32_t count = 0;
    for (uint32_t i = 0; i < spec->node_count; i++) {
        spec->final_count += spec->nodes[i].successor_count == 0;
        if (spec->nodes[i].predecessor_count == 0)
            spec->start = reached[count++] = i;
    }
    if (count != 1) {
        error_set(error, ERROR_INVALID_GRAPH, "DAG should have only one start node");
        if (count == 0)
            return error_detail(error, "every node follows another, so there is a cycle");
        return error_detail(error, "nothing leads to %s or to %s", spec->nodes[reached[0]].name,
                            spec->nodes[reached[1]].name);
    }
    for (uint32_t next = 0; next < count; next++) {
        const struct workflow_node *node = &spec->nodes[reached[next]];
        for (uint32_t i = 0; i < node->successor_count; i++) {
            uint32_t to = node->successors[i];
            if (++arrived[to] == spec->nodes[to].predecessor_count)
                reached[count++] = to;
        }
    }
    for (uint32_t i = 0; i < spec->node_count; i++) {
        if (arrived[i] < spec->nodes[i].predecessor_count) {
            error_set(error, ERROR_INVALID_GRAPH, "Not a valid DAG");
            return error_detail(error, "%s is in a cycle, or follows one", spec->nodes[i].name);
        }
    }
    return true;
}

bool workflow_spec_parse(struct workflow_spec *spec, struct str contents, struct strlist *warnings,
                         struct error *error) {
    *spec = (struct workflow_spec){0};
    json_t *root = yaml_doc_parse(contents, error);
    if (root == NULL)
        return error_wrap(error, ERROR_INVALID_WORKFLOW, "Failed to parse yaml.");
    json_t *models = json_object_get(root, "models");
    bool ok = read_defaults(spec, models, error) &&
              read_graph(spec, json_object_get(root, "dag"), error) && check_graph(spec, error);
    for (uint32_t i = 0; ok && i < spec->node_count; i++) {
        struct workflow_node *node = &spec->nodes[i];
        ok = read_node(spec, node, json_object_get(models, node->name), warnings, error);
    }
    json_decref(root);
    return ok;
}

void workflow_spec_free(struct workflow_spec *spec) {
    arena_free(&spec->arena);
    *spec = (struct workflow_spec){0};
}
