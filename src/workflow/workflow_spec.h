/* workflow_spec: what a workflow's manifest and specification say. No I/O. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "base/strlist.h"

enum {
    WORKFLOW_NODES_MAX = 128,
    WORKFLOW_EDGES_MAX = 1024,
    WORKFLOW_NAME_BYTES_MAX = 255,
    WORKFLOW_RETRIES_MAX = 100,
};

/* Each text is owned. */
struct workflow_manifest {
    char *name;
    char *spec_file;
    char *handler; /* May be NULL. */
};

struct workflow_options {
    int64_t min_workers; /* Shown by the management API, but not used. */
    int64_t max_workers;
    int64_t batch_size;
    int64_t batch_delay_ms; /* Below 0 if the specification gives none. */
    int64_t retries;
    int64_t timeout_ms;
};

struct workflow_node {
    const char *name;
    const char *url; /* NULL for a function. */
    struct workflow_options options;
    uint32_t *successors;
    uint32_t successor_count;
    uint32_t predecessor_count;
};

/* A graph with one start and no cycle. All that it points to is in its arena. */
struct workflow_spec {
    struct workflow_options defaults;
    struct workflow_node *nodes;
    uint32_t node_count;
    uint32_t edge_count;
    uint32_t final_count;
    uint32_t start;
    struct str shown; /* The graph as the management API shows it. */
    struct arena arena;
};

/* Call the matching free afterwards, whether or not these succeed. */
bool workflow_manifest_parse(struct workflow_manifest *manifest, struct str contents,
                             struct error *error);
bool workflow_spec_parse(struct workflow_spec *spec, struct str contents, struct strlist *warnings,
                         struct error *error);
void workflow_manifest_free(struct workflow_manifest *manifest);
void workflow_spec_free(struct workflow_spec *spec);
