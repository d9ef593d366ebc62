/* rpc: the gRPC services. They are adapters over the functions that serve the HTTP routes. */
#pragma once

#include "api/api.h"

/* Takes over the duty to answer `request`, which is one message of a call. */
void rpc_handle(struct api *api, unsigned surfaces, struct request *request);
/* Answers `trust` by the call's path and metadata. A method that needs no key is never trusted with
 * memory, because it takes no large message. */
bool rpc_trusts(const struct api *api, unsigned surfaces, const struct request *request,
                enum trust trust);
