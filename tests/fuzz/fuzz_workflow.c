/* The input is read as a workflow's specification, as its manifest, and as a final node's output.
 * A graph that is accepted must run every node once, and a merged output must stay one member. */
#include "fuzz.h"

#include "workflow/workflow.h"

static void check_options(const struct workflow_options *options) {
    CHECK(options->max_workers >= 0 && options->max_workers <= MODEL_WORKERS_MAX);
    CHECK(options->retries >= 0 && options->retries <= WORKFLOW_RETRIES_MAX);
    CHECK(options->batch_size > 0 && options->timeout_ms > 0);
}

/* Depth first, unlike the parser's own walk. */
static void check_graph(const struct workflow_spec *spec) {
    CHECK(spec->start < spec->node_count && spec->node_count <= WORKFLOW_NODES_MAX);
    CHECK(spec->nodes[spec->start].predecessor_count == 0 && text_is_utf8(spec->shown));
    uint32_t arrived[WORKFLOW_NODES_MAX] = {0};
    uint32_t due[WORKFLOW_NODES_MAX] = {spec->start};
    uint32_t nodes = 0;
    uint32_t edges = 0;
    uint32_t finals = 0;
    for (uint32_t depth = 1; depth > 0; nodes++) {
        const struct workflow_node *node = &spec->nodes[due[--depth]];
        CHECK(node->name[0] != '\0' && strlen(node->name) <= WORKFLOW_NAME_BYTES_MAX);
        check_options(&node->options);
        finals += node->successor_count == 0;
        for (uint32_t i = 0; i < node->successor_count; i++, edges++) {
            uint32_t to = node->successors[i];
            CHECK(to < spec->node_count && ++arrived[to] <= spec->nodes[to].predecessor_count);
            if (arrived[to] == spec->nodes[to].predecessor_count)
                due[depth++] = to;
        }
    }
    CHECK(nodes == spec->node_count && finals == spec->final_count && finals > 0);
    CHECK(edges == spec->edge_count && edges <= WORKFLOW_EDGES_MAX);
}

static void check_spec(struct str input) {
    struct workflow_spec spec;
    struct strlist warnings = {0};
    struct error error = {0};
    if (workflow_spec_parse(&spec, input, &warnings, &error))
        check_graph(&spec);
    else
        CHECK(error.message[0] != '\0');
    workflow_spec_free(&spec);
    strlist_free(&warnings);
}

static void check_confined(const char *name) {
    char *path = mem_format("/%s/", name);
    CHECK(path[1] != '/' && strstr(path, "/../") == NULL);
    free(path);
}

static void check_manifest(struct str input) {
    struct workflow_manifest manifest;
    struct error error = {0};
    if (workflow_manifest_parse(&manifest, input, &error)) {
        CHECK(manifest.name[0] != '\0' && text_is_utf8(str_of(manifest.name)));
        check_confined(manifest.spec_file);
        if (manifest.handler != NULL)
            check_confined(manifest.handler);
    } else {
        CHECK(error.message[0] != '\0');
    }
    workflow_manifest_free(&manifest);
}

static void check_merge(struct str input) {
    struct buf out = {0};
    struct error error;
    CHECK(workflow_merge(&out, "node", input, &error) == text_is_utf8(input));
    if (out.len > 0) {
        buf_add_char(&out, '}');
        json_error_t problem;
        json_t *merged =
            json_loadb(out.ptr, out.len, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &problem);
        CHECK(merged != NULL ? json_object_size(merged) == 1
                             : json_error_code(&problem) == json_error_stack_overflow);
        json_decref(merged);
    }
    buf_free(&out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct str input = {(const char *)data, size};
    check_spec(input);
    check_manifest(input);
    check_merge(input);
    return 0;
}
