/* summary: what the log says about a start. */
#pragma once

#include "net/net.h"
#include "serving/registry.h"

void summary_log_settings(const struct config *config);
void summary_log_listeners(const struct config *config, const struct net *net,
                           const struct registry *registry);
