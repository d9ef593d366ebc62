/* gRPC's standard reflection service, over the descriptors of the .proto files that we ship. */
#include "rpc/methods.h"

#include <descriptors.pb-c.h>
#include <reflection.pb-c.h>

#define TYPE(name) Grpc__Reflection__V1__##name
#define CONSTANT(name) GRPC__REFLECTION__V1__##name
#define ASKS(name) CONSTANT(SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_##name)
#define GIVES(name) CONSTANT(SERVER_REFLECTION_RESPONSE__MESSAGE_RESPONSE_##name)

/* Made by the build. A file comes after those that it imports. */
extern const char descriptor_set[];
extern const size_t descriptor_set_size;

static bool has_name(Descriptors__Named *const *names, size_t count, struct str name) {
    for (size_t i = 0; i < count; i++) {
        if (str_is(name, names[i]->name))
            return true;
    }
    return false;
}

/* Whether `file` defines `symbol`. Whatever is nested in a message or a service is in the same
 * file, so only the outermost name is compared. */
static bool defines(const Descriptors__File *file, struct str symbol) {
    if (!str_starts(symbol, file->package))
        return false;
    symbol = str_skip(symbol, strlen(file->package));
    if (str_cut(&symbol, '.').len > 0)
        return false;
    struct str outermost = str_before(symbol, '.');
    return has_name(file->messages, file->n_messages, outermost) ||
           has_name(file->services, file->n_services, outermost);
}

static bool is_asked_for(const Descriptors__File *file,
                         const TYPE(ServerReflectionRequest) * message) {
    switch (message->message_request_case) {
    case ASKS(FILE_BY_FILENAME):
        return strcmp(file->name, message->file_by_filename) == 0;
    case ASKS(FILE_CONTAINING_SYMBOL):
        return defines(file, str_of(message->file_containing_symbol));
    case ASKS(ALL_EXTENSION_NUMBERS_OF_TYPE):
        return defines(file, str_of(message->all_extension_numbers_of_type));
    default:
        return false;
    }
}

/* The file that is asked for, and then all that it imports. */
static void find_files(struct rpc *rpc, TYPE(FileDescriptorResponse) * found) {
    struct request *request = rpc->call.request;
    struct error error;
    const Descriptors__FileSet *set =
        rpc_decode(request, &descriptors__file_set__descriptor,
                   (struct str){descriptor_set, descriptor_set_size}, &error);
    size_t count = set != NULL ? set->n_files : 0;
    found->file_descriptor_proto = arena_alloc(&request->arena, count * sizeof *set->files);
    json_t *imported = json_object();
    for (size_t i = count; i-- > 0;) {
        const Descriptors__File *file =
            rpc_decode(request, &descriptors__file__descriptor,
                       (struct str){(const char *)set->files[i].data, set->files[i].len}, &error);
        if (file == NULL ||
            (json_object_get(imported, file->name) == NULL && !is_asked_for(file, rpc->message)))
            continue;
        found->file_descriptor_proto[found->n_file_descriptor_proto++] = set->files[i];
        for (size_t d = 0; d < file->n_dependencies; d++)
            json_object_set_new(imported, file->dependencies[d], json_true());
    }
    json_decref(imported);
}

static void list_services(struct rpc *rpc, TYPE(ListServiceResponse) * list) {
    struct arena *arena = &rpc->call.request->arena;
    list->service = arena_alloc(arena, rpc_methods_count * sizeof *list->service);
    const char *last = "";
    for (size_t i = 0; i < rpc_methods_count; i++) {
        const struct rpc_method *method = &rpc_methods[i];
        if ((method->surfaces & rpc->call.surfaces) == 0 || strcmp(method->service, last) == 0)
            continue;
        last = method->service;
        TYPE(ServiceResponse) *service = arena_alloc(arena, sizeof *service);
        grpc__reflection__v1__service_response__init(service);
        service->name = (char *)method->service;
        list->service[list->n_service++] = service;
    }
}

bool reflection_answer(struct rpc *rpc, struct error *error) {
    (void)error;
    TYPE(ServerReflectionRequest) *message = rpc->message;
    TYPE(ServerReflectionResponse) response = CONSTANT(SERVER_REFLECTION_RESPONSE__INIT);
    TYPE(ListServiceResponse) services = CONSTANT(LIST_SERVICE_RESPONSE__INIT);
    TYPE(FileDescriptorResponse) files = CONSTANT(FILE_DESCRIPTOR_RESPONSE__INIT);
    TYPE(ExtensionNumberResponse) extensions = CONSTANT(EXTENSION_NUMBER_RESPONSE__INIT);
    TYPE(ErrorResponse) refusal = CONSTANT(ERROR_RESPONSE__INIT);
    response.valid_host = message->host;
    response.original_request = message;
    find_files(rpc, &files);
    if (message->message_request_case == ASKS(LIST_SERVICES)) {
        list_services(rpc, &services);
        response.message_response_case = GIVES(LIST_SERVICES_RESPONSE);
        response.list_services_response = &services;
    } else if (files.n_file_descriptor_proto == 0) {
        refusal.error_code = GRPC_NOT_FOUND;
        refusal.error_message = "There is no such file, symbol or extension.";
        response.message_response_case = GIVES(ERROR_RESPONSE);
        response.error_response = &refusal;
    } else if (message->message_request_case == ASKS(ALL_EXTENSION_NUMBERS_OF_TYPE)) {
        extensions.base_type_name = message->all_extension_numbers_of_type;
        response.message_response_case = GIVES(ALL_EXTENSION_NUMBERS_RESPONSE);
        response.all_extension_numbers_response = &extensions;
    } else {
        response.message_response_case = GIVES(FILE_DESCRIPTOR_RESPONSE);
        response.file_descriptor_response = &files;
    }
    rpc_reply(rpc->call.request, &response, false);
    return true;
}
