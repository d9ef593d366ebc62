/* manager_workflows: registers and unregisters workflows.
 *
 * A registration has four stages: it opens the archive, opens every node's package, installs their
 * dependencies, and starts them all. If anything fails, it finishes the current stage and stops
 * there. */
#include "base/log.h"
#include "base/units.h"
#include "manager/change.h"
#include "manager/workflow_nodes.h"

struct member {
    struct workflow_change *registering;
    const char *name;
    struct fetch fetch;
    char *version; /* Set once the member has become a model. */
    char *failure; /* In TorchServe's words, or NULL. */
    char *cause;
};

struct workflow_change {
    struct change change;
    struct fetch fetch;
    struct workflow *workflow;
    struct member *members;
    uint32_t member_count;
    uint32_t pending; /* Members that have not finished this stage. */
    bool member_failed;
};

/* Returns the link before which a workflow called `name` belongs in the sorted list. Sets `*same`
 * to the workflow that already has this name, or to NULL. */
static struct list *find_place(const struct manager *manager, struct str name,
                               struct workflow **same) {
    struct list *link = manager->workflows.next;
    for (*same = NULL; link != &manager->workflows; link = link->next) {
        struct workflow *workflow = CONTAINER_OF(link, struct workflow, link);
        int order = str_compare(str_of(workflow->name), name);
        if (order == 0)
            *same = workflow;
        if (order >= 0)
            break;
    }
    return link;
}

struct workflow *manager_find_workflow(const struct manager *manager, struct str name,
                                       struct error *error) {
    struct workflow *workflow = NULL;
    find_place(manager, name, &workflow);
    if (workflow != NULL && !workflow->provisional)
        return workflow;
    error_set(error, ERROR_NO_WORKFLOW, "Workflow not found: %.*s", STR_ARG(name));
    return NULL;
}

void change_remove_workflow(struct change *change, struct workflow *workflow, uint64_t grace_ns) {
    const struct registry *registry = workflow->registry;
    list_remove(&workflow->link);
    for (size_t i = registry_count(registry); i-- > 0;) {
        if (registry_at(registry, i)->spec->owner == &workflow->owner)
            change_remove(change, registry_at(registry, i)->model, grace_ns, true);
    }
    workflow->on_gone = change_release;
    workflow->gone_data = change_hold(change);
    workflow_unref(workflow);
}

void manager_unregister_workflow(struct manager *manager, struct str name, struct caller caller) {
    struct change *change = change_begin(manager, caller, sizeof *change);
    struct workflow *workflow = manager_check_open(manager, &change->error)
                                    ? manager_find_workflow(manager, name, &change->error)
                                    : NULL;
    change->failed = workflow == NULL;
    if (workflow != NULL) {
        log_info("Unregistering workflow %s", workflow->name);
        change_succeed(change, 200, "Workflow \"%s\" unregistered", workflow->name);
        int64_t grace_s = manager->host->config->unregister_model_timeout;
        change_remove_workflow(change, workflow, to_ns(grace_s, NS_PER_S));
    }
    change_release(change);
}

static void report_members(struct workflow_change *registering) {
    struct buf failures = {0};
    struct buf causes = {0};
    for (uint32_t i = 0; i < registering->member_count; i++) {
        const struct member *member = &registering->members[i];
        if (member->failure == NULL)
            continue;
        buf_format(&failures, "%s%s", failures.len > 0 ? ", " : "", member->failure);
        if (member->cause[0] != '\0')
            buf_format(&causes, "%s%s: %s", causes.len > 0 ? "; " : "", member->name,
                       member->cause);
    }
    struct error *error = &registering->change.error;
    error_set(error, ERROR_WORKFLOW_NODES, "Workflow %s has failed to register. Failures: [%s]",
              registering->workflow->name, buf_cstr(&failures));
    registering->change.failed = !error_detail(error, "%s", buf_cstr(&causes));
    buf_free(&failures);
    buf_free(&causes);
}

static void finish(struct workflow_change *registering) {
    struct change *change = &registering->change;
    struct workflow *workflow = registering->workflow;
    if (!manager_check_open(change->manager, &change->error))
        change->failed = true;
    else if (registering->member_failed)
        report_members(registering);
    if (change->failed) {
        change_remove_workflow(change, workflow, 0);
    } else {
        workflow->provisional = false;
        log_info("Registered workflow %s", workflow->name);
        change_succeed(change, 200, "Workflow %s has been registered and scaled successfully.",
                       workflow->name);
    }
    for (uint32_t i = 0; i < registering->member_count; i++) {
        fetch_free(&registering->members[i].fetch);
        free(registering->members[i].version);
        free(registering->members[i].failure);
        free(registering->members[i].cause);
    }
    free(registering->members);
    fetch_free(&registering->fetch);
    change_release(change);
}

static void settle(struct workflow_change *registering) {
    if (--registering->pending == 0)
        finish(registering);
}

static void refuse_member(struct member *member, const struct error *error) {
    member->registering->member_failed = true;
    member->failure = mem_format("Workflow Node %s failed to register. Details: %s", member->name,
                                 error->message);
    member->cause = mem_strdup(error->detail);
}

static void on_workers(void *data, enum model_wait_result result, const struct error *error) {
    struct member *member = data;
    if (error != NULL && result == MODEL_LOAD_FAILED) {
        member->registering->member_failed = true;
        member->failure = mem_format("Failed to start workers for model %s version: %s",
                                     member->name, member->version);
        member->cause = mem_format("%s%s%s", ERROR_ARG(error));
    } else if (error != NULL) {
        refuse_member(member, error);
    }
    settle(member->registering);
}

static void on_undone(struct fetch *fetch) {
    struct member *member = fetch->data;
    settle(member->registering);
}

/* Refuses the member if a model of any version already has its name. Requests for the node go to
 * that name's default version, so they would reach the other model. */
static void check_name(struct member *member) {
    struct error error;
    const struct model *other = registry_find(member->registering->workflow->registry,
                                              str_of(member->name), STR_NONE, &error);
    if (other == NULL)
        return;
    error_set(&error, ERROR_CONFLICT, "Model version %s is already registered for model %s",
              model_spec(other)->version, member->name);
    refuse_member(member, &error);
}

/* Counts one member's stage as ended, and returns whether it was the last. If so, it checks every
 * member, because a model may have taken a node's name during the stage. */
static bool end_stage(struct workflow_change *registering) {
    if (--registering->pending > 0)
        return false;
    registering->pending = registering->member_count;
    for (uint32_t i = 0; i < registering->member_count; i++) {
        struct member *member = &registering->members[i];
        if (member->fetch.ok)
            check_name(member);
        else
            refuse_member(member, &member->fetch.error);
    }
    return true;
}

static bool start_member(struct member *member) {
    struct workflow_change *registering = member->registering;
    member->fetch.spec.owner = &registering->workflow->owner;
    struct model *model = manager_admit(registering->change.manager, &member->fetch);
    if (model == NULL) {
        refuse_member(member, &member->fetch.error);
        return false;
    }
    workflow_ref(registering->workflow);
    member->version = mem_strdup(model_spec(model)->version);
    model_wait(model, on_workers, member);
    return true;
}

static void on_member_installed(struct fetch *fetch) {
    struct workflow_change *registering = ((struct member *)fetch->data)->registering;
    if (!end_stage(registering))
        return;
    for (uint32_t i = 0; i < registering->member_count; i++) {
        struct member *member = &registering->members[i];
        if (registering->member_failed || !start_member(member))
            fetcher_undo(&member->fetch, on_undone);
    }
}

static void on_member_opened(struct fetch *fetch) {
    struct workflow_change *registering = ((struct member *)fetch->data)->registering;
    if (!end_stage(registering))
        return;
    for (uint32_t i = 0; i < registering->member_count; i++) {
        if (registering->member_failed)
            fetcher_undo(&registering->members[i].fetch, on_undone);
        else
            fetcher_install(&registering->members[i].fetch, on_member_installed);
    }
}

static bool open_function(struct fetch *fetch) {
    const struct workflow *workflow = ((struct member *)fetch->data)->registering->workflow;
    return workflow_nodes_open_function(workflow, &fetch->registration, &fetch->spec,
                                        &fetch->error);
}

static void describe_member(struct workflow_change *registering, uint32_t index) {
    const struct workflow *workflow = registering->workflow;
    const struct workflow_node *node = &workflow->spec.nodes[index];
    struct member *member = &registering->members[index];
    struct registration registration =
        workflow_nodes_registration(workflow, index, &registering->fetch.registration.options);
    member->registering = registering;
    member->name = workflow->model_names.items[index];
    member->fetch = (struct fetch){.registration = registration,
                                   .done = on_member_opened,
                                   .only_opens = true,
                                   .data = member,
                                   .open = node->url == NULL ? open_function : NULL};
}

static bool reserve_name(struct manager *manager, struct workflow *workflow, struct error *error) {
    struct workflow *other = NULL;
    struct list *place = find_place(manager, str_of(workflow->name), &other);
    if (other != NULL)
        return error_set(error, ERROR_CONFLICT, "Workflow %s is already registered.", other->name);
    list_insert_before(place, &workflow->link);
    return true;
}

static void on_opened(struct fetch *fetch) {
    struct workflow_change *registering = fetch->data;
    struct manager *manager = registering->change.manager;
    if (!fetch->ok || !manager_check_open(manager, &fetch->error) ||
        !reserve_name(manager, registering->workflow, &fetch->error)) {
        change_fail(&registering->change, &fetch->error);
        finish(registering);
        return;
    }
    registering->pending = registering->member_count = registering->workflow->spec.node_count;
    registering->members = mem_zeroed(registering->member_count * sizeof(struct member));
    for (uint32_t i = 0; i < registering->member_count; i++)
        describe_member(registering, i);
    for (uint32_t i = 0; i < registering->member_count; i++)
        check_name(&registering->members[i]);
    if (registering->member_failed) {
        finish(registering);
        return;
    }
    for (uint32_t i = 0; i < registering->member_count; i++)
        fetcher_start(&manager->fetcher, &registering->members[i].fetch);
}

static bool open_workflow(struct fetch *fetch) {
    struct workflow_change *registering = fetch->data;
    return workflow_open(registering->workflow, fetch->registration.url, fetch->registration.name,
                         &fetch->cancelled, &fetch->error);
}

void manager_register_workflow(struct manager *manager, struct registration *registration,
                               struct caller caller) {
    struct workflow_change *registering = change_begin(manager, caller, sizeof *registering);
    struct change *change = &registering->change;
    change->failed = !manager_check_registration(manager, registration, &change->error);
    if (change->failed) {
        registration_free(registration);
        change_release(change);
        return;
    }
    registering->workflow = workflow_new(manager->host, manager->registry);
    registering->fetch = (struct fetch){.registration = *registration,
                                        .done = on_opened,
                                        .data = registering,
                                        .open = open_workflow,
                                        .only_opens = true};
    fetcher_start(&manager->fetcher, &registering->fetch);
}
