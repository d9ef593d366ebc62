/* yaml_doc: a YAML 1.1 document as JSON values, within limits. */
#pragma once

#include "base/jsonx.h"

enum {
    YAML_DOC_BYTES_MAX = 4 * 1024 * 1024,
    YAML_DOC_NODES_MAX = 1000000, /* Counted as if every alias were written out. */
};

/* Both return a new reference, or NULL. An empty document is an empty object. */
json_t *yaml_doc_parse(struct str contents, struct error *error);
json_t *yaml_doc_read(const char *path, struct error *error);
