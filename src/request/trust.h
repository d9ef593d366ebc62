/* trust: what a transport asks about a request when it has only the method, the path and the
 * headers. The routes and the gRPC methods give the answer. */
#pragma once

enum trust {
    /* May the request use the memory that predictions need? It may if it has the key that its route
     * asks for. Otherwise a large body is not read. */
    TRUST_WITH_MEMORY,
    /* May the request be served on a connection above max_connections? It may unless it runs a
     * model, so that an operator can still reach a server that is full. */
    TRUST_WITH_SPARE_CONNECTION,
};
