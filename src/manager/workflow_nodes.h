/* workflow_nodes: how a workflow's nodes become models, for the manager and for `flambeau check`.
 */
#pragma once

#include "manager/registration.h"
#include "workflow/workflow.h"

/* `options` are those of the workflow's own registration. The `url` is NULL for a function. */
struct registration workflow_nodes_registration(const struct workflow *workflow, uint32_t index,
                                                const struct model_options *options);
/* Takes the place of registration_open for a node that is a function. */
bool workflow_nodes_open_function(const struct workflow *workflow,
                                  const struct registration *registration, struct model_spec *spec,
                                  struct error *error);
