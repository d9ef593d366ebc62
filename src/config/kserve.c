#include "config/kserve.h"

#include "base/check.h"
#include "base/mem.h"

enum {
    HTTP_PORT = 8080,
    GRPC_PORT = 8081,
    /* Where KServe's own examples put these two. */
    METRICS_PORT = 8082,
    MANAGEMENT_PORT = 8085,
};

/* The delay and the timeout together fit into a pod's default grace period of 30 s. */
enum {
    SHUTDOWN_DELAY_S = 5,
    SHUTDOWN_TIMEOUT_S = 20,
};

/* Sets `address`. `host` may point into that same address. */
static void place(struct address *address, bool tls, const char *host, int port) {
    bool ipv6 = strchr(host, ':') != NULL;
    char *text = mem_format("%s://%s%s%s:%d", tls ? "https" : "http", ipv6 ? "[" : "", host,
                            ipv6 ? "]" : "", port);
    CHECK(address_parse(address, str_of(text), 0, 0, &(struct error){0}));
    free(text);
}

static bool is_in_the_way(const struct address *address) {
    return address->port == HTTP_PORT || address->port == GRPC_PORT;
}

/* Listeners can share a port only if their hosts and schemes are the same too. */
static bool clashes(const struct config *config, const struct address *address) {
    const struct address *others[] = {&config->inference_address, &config->management_address,
                                      &config->metrics_address, &config->grpc_inference.address,
                                      &config->grpc_management.address};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        if (others[i]->port == address->port &&
            (!address_same(others[i], address) || others[i]->tls != address->tls))
            return true;
    }
    return false;
}

/* Moves a listener that is on one of KServe's ports to the first free port from `port` on. Sharing
 * KServe's port would expose management or metrics to every client of the service. */
static void make_way(struct config *config, const json_t *values, const char *name,
                     struct address *address, int port) {
    if (!is_in_the_way(address))
        return;
    int needed = address->port;
    do
        place(address, address->tls, address->host, port++);
    while (clashes(config, address));
    if (json_object_get(values, name) != NULL)
        strlist_add(&config->warnings, "%s moves to port %d, because KServe needs port %d", name,
                    address->port, needed);
}

static void claim_ports(struct config *config, const json_t *values) {
    place(&config->kserve_http, false, "0.0.0.0", HTTP_PORT);
    place(&config->kserve_grpc, false, "0.0.0.0", GRPC_PORT);
    make_way(config, values, "management_address", &config->management_address, MANAGEMENT_PORT);
    make_way(config, values, "metrics_address", &config->metrics_address, METRICS_PORT);
    if (is_in_the_way(&config->inference_address))
        config->inference_address = config->kserve_http;
    if (is_in_the_way(&config->grpc_inference.address))
        config->grpc_inference = (struct grpc_port){0};
    if (is_in_the_way(&config->grpc_management.address)) {
        strlist_add(&config->warnings, "grpc_management_port is ignored, because KServe needs "
                                       "that port. The management address serves gRPC too.");
        config->grpc_management = (struct grpc_port){0};
    }
}

void kserve_adapt(struct config *config, const json_t *values) {
    claim_ports(config, values);
    config->has_kserve_ports = true;
    config->needs_every_model = true;
    /* KServe's examples send JSON with a bare `curl -d`, which calls it a form. */
    config->form_type_means_json = true;
    /* Kubernetes still sends requests for a moment after SIGTERM. A config.properties written for
     * TorchServe sets no delay for that, so the defaults must. */
    if (json_object_get(values, "shutdown_delay") == NULL)
        config->shutdown_delay = SHUTDOWN_DELAY_S;
    if (json_object_get(values, "shutdown_timeout") == NULL)
        config->shutdown_timeout = SHUTDOWN_TIMEOUT_S;
}
