#include "config/pinning.h"

#include "base/mem.h"
#include "base/units.h"

#define PRELOAD "set LD_PRELOAD for the server to use that allocator"
#define WORKERS "a model's number of workers decides how the cores are divided"
#define LOGS "workers write to the server's logs"
#define PROGRAM "the server chooses the program that a worker runs"

enum effect {
    EFFECT_NONE,
    EFFECT_LOGICAL,
    EFFECT_NODE,
    EFFECT_LIST,
    EFFECT_SHARE,
};

static const struct argument {
    const char *name; /* A dash may stand for each underscore. */
    enum effect effect;
    const char *ignored_because;
} known[] = {
    {"use_logical_core", EFFECT_LOGICAL},
    {"node_id", EFFECT_NODE},
    {"core_list", EFFECT_LIST},
    {"ncores_per_instance", EFFECT_SHARE},
    /* These ask for what the server always does. */
    {"skip_cross_node_cores"},
    {"disable_numactl"},
    {"disable_taskset"},
    {"disable_iomp"},
    {"use_default_allocator"},
    /* These get a warning. */
    {"enable_tcmalloc", .ignored_because = PRELOAD},
    {"enable_jemalloc", .ignored_because = PRELOAD},
    {"ninstances", .ignored_because = WORKERS},
    {"rank", .ignored_because = WORKERS},
    {"multi_instance", .ignored_because = WORKERS},
    {"latency_mode", .ignored_because = WORKERS},
    {"throughput_mode", .ignored_because = WORKERS},
    {"log_path", .ignored_because = LOGS},
    {"log_file_prefix", .ignored_because = LOGS},
    {"module", .ignored_because = PROGRAM},
    {"no_python", .ignored_because = PROGRAM},
};

struct choices {
    bool logical;
    int64_t node;  /* -1 for any, as in the launcher. */
    int64_t share; /* -1 for no limit. */
    bool has_list;
    cpu_set_t list;
};

static const struct argument *find_argument(struct str flag) {
    static const struct argument unknown = {.ignored_because = "Flambeau does not know it"};
    if (!str_starts(flag, "--"))
        return &unknown;
    char *name = str_dup(str_skip(flag, 2));
    for (char *dash = name; (dash = strchr(dash, '-')) != NULL;)
        *dash = '_';
    const struct argument *found = &unknown;
    for (size_t i = 0; i < COUNT_OF(known); i++)
        found = strcmp(name, known[i].name) == 0 ? &known[i] : found;
    free(name);
    return found;
}

/* Takes a flag and all that follows it, up to the next word that starts with "--". */
static struct str take_argument(struct str *rest) {
    size_t len = 1;
    while (len < rest->len &&
           !((unsigned char)rest->ptr[len - 1] <= ' ' && str_starts(str_skip(*rest, len), "--")))
        len++;
    struct str argument = {rest->ptr, len};
    *rest = str_skip(*rest, len);
    return str_trim(argument);
}

static bool read_argument(struct choices *choices, struct str text, struct strlist *warnings,
                          struct error *error) {
    struct str flag = str_before(str_before(str_before(text, ' '), '\t'), '=');
    struct str value = str_trim(str_skip(text, min_u64(flag.len + 1, text.len)));
    const struct argument *argument = find_argument(flag);
    const char *wanted = NULL;
    if (argument->ignored_because != NULL) {
        strlist_add(warnings, "cpu_launcher_args: %.*s has no effect: %s", STR_ARG(flag),
                    argument->ignored_because);
    } else if (argument->effect == EFFECT_NODE) {
        if (!str_to_int(value, &choices->node) || choices->node < -1)
            wanted = "the number of a NUMA node";
    } else if (argument->effect == EFFECT_SHARE) {
        if (!str_to_int(value, &choices->share) || choices->share < -1 || choices->share == 0)
            wanted = "one number above 0";
    } else if (argument->effect == EFFECT_LIST) {
        choices->has_list = true;
        if (value.len == 0 || !topology_parse_list(value, &choices->list))
            wanted = "a list of CPUs below 1024, such as 0-3,8";
    } else {
        choices->logical |= argument->effect == EFFECT_LOGICAL;
        wanted = value.len > 0 ? "no value" : NULL;
    }
    return wanted == NULL ||
           error_set(error, ERROR_BAD_REQUEST, "cpu_launcher_args: %.*s takes %s, and not \"%.*s\"",
                     STR_ARG(flag), wanted, STR_ARG(value));
}

static bool narrow(struct topology *pool, const struct choices *choices, struct error *error) {
    cpu_set_t missing = choices->list;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < pool->count; i++) {
        struct topology_cpu cpu = pool->cpus[i];
        CPU_CLR(cpu.id, &missing);
        if ((choices->node < 0 || cpu.node == choices->node) &&
            (!choices->has_list || CPU_ISSET(cpu.id, &choices->list)))
            pool->cpus[kept++] = cpu;
    }
    pool->count = kept;
    if (CPU_COUNT(&missing) > 0) {
        struct buf list = {0};
        topology_format_list(&list, &missing);
        error_set(error, ERROR_BAD_REQUEST,
                  "cpu_launcher_args: --core_list names CPUs that the server may not use: %s",
                  buf_cstr(&list));
        buf_free(&list);
        return false;
    }
    if (!choices->logical && !choices->has_list)
        topology_drop_siblings(pool);
    return kept > 0 || error_set(error, ERROR_BAD_REQUEST,
                                 "cpu_launcher_args: --node_id %lld has none of the CPUs that %s",
                                 (long long)choices->node,
                                 choices->has_list ? "--core_list names" : "the server may use");
}

bool pinning_apply_arguments(struct pinning *pinning, const char *arguments,
                             struct strlist *warnings, struct error *error) {
    struct choices choices = {.node = -1, .share = -1};
    for (struct str rest = str_trim(str_of(arguments)); rest.len > 0;) {
        if (!read_argument(&choices, take_argument(&rest), warnings, error))
            return false;
    }
    pinning->share_max = (uint32_t)min_u64((uint64_t)choices.share, CPU_SETSIZE);
    return narrow(&pinning->pool, &choices, error);
}
