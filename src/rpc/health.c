/* gRPC's standard health service. Every service is serving while the server is ready. */
#include "rpc/methods.h"

#include <health.pb-c.h>

#define STATUS(name) GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__##name
#define WATCH_EVERY_MS 250

typedef Grpc__Health__V1__HealthCheckResponse__ServingStatus serving_status;

struct watch {
    uv_timer_t timer;
    struct rpc *rpc;
    serving_status sent;
};

static serving_status status_of(const struct rpc *rpc) {
    const char *service = ((const Grpc__Health__V1__HealthCheckRequest *)rpc->message)->service;
    bool known = service[0] == '\0';
    for (size_t i = 0; i < rpc_methods_count && !known; i++)
        known = (rpc_methods[i].surfaces & rpc->call.surfaces) != 0 &&
                strcmp(rpc_methods[i].service, service) == 0;
    if (!known)
        return STATUS(SERVICE_UNKNOWN);
    struct error error;
    return status_check_ready(rpc->call.api, &error) ? STATUS(SERVING) : STATUS(NOT_SERVING);
}

static void send_status(const struct rpc *rpc, serving_status status, bool more) {
    Grpc__Health__V1__HealthCheckResponse response = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
    response.status = status;
    rpc_reply(rpc->call.request, &response, more);
}

bool health_check(struct rpc *rpc, struct error *error) {
    serving_status status = status_of(rpc);
    if (status == STATUS(SERVICE_UNKNOWN))
        return error_set(error, ERROR_NO_ROUTE, "Unknown service.");
    send_status(rpc, status, false);
    return true;
}

static void on_timer_closed(uv_handle_t *timer) {
    free(timer->data);
}

static void end_watch(struct request *request) {
    struct watch *watch = request->holder;
    uv_close((uv_handle_t *)&watch->timer, on_timer_closed);
    struct error error;
    error_set(&error, ERROR_UNAVAILABLE, "The server is shutting down.");
    request_fail(request, &error);
}

static void on_timer(uv_timer_t *timer) {
    struct watch *watch = timer->data;
    const struct rpc *rpc = watch->rpc;
    serving_status status = status_of(rpc);
    if (status != watch->sent)
        send_status(rpc, watch->sent = status, true);
    if (rpc->call.api->host->stopping)
        end_watch(rpc->call.request);
}

bool health_watch(struct rpc *rpc, struct error *error) {
    (void)error;
    struct watch *watch = mem_zeroed(sizeof *watch);
    watch->rpc = rpc;
    watch->sent = STATUS(UNKNOWN);
    CHECK(uv_timer_init(rpc->call.api->host->loop, &watch->timer) == 0);
    watch->timer.data = rpc->call.request->holder = watch;
    rpc->call.request->on_abandon = end_watch;
    uv_timer_start(&watch->timer, on_timer, WATCH_EVERY_MS, WATCH_EVERY_MS);
    on_timer(&watch->timer);
    return true;
}
