#include "metrics/probe.h"

#include "base/command.h"
#include "base/fs.h"
#include "base/mem.h"
#include "base/units.h"
#include "config/visible_gpus.h"

#include <math.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define COMMAND_TIMEOUT_NS (30 * NS_PER_S)

static double percent(double part, double whole) {
    return whole > 0 ? round(part / whole * 1000) / 10 : 0;
}

static void add_sample(struct probe *probe, const char *name, double value, const char *device) {
    json_array_append_new(probe->samples, json_pack("[sfss*]", name, value, "Host", device));
}

/* The caller frees the text, which is empty if the file cannot be read. */
static char *read_text(const char *path) {
    struct buf text = {0};
    struct error ignored;
    fs_read(path, MIB, &text, &ignored);
    return buf_cstr(&text);
}

static void probe_cpu(struct probe *probe) {
    enum {
        FIELD_IDLE = 3,
        FIELD_IOWAIT = 4,
        FIELD_COUNT = 8,
    };
    char *text = read_text("/proc/stat");
    char *field = text + strcspn(text, " ");
    uint64_t busy = 0;
    uint64_t total = 0;
    for (int i = 0; i < FIELD_COUNT; i++) {
        uint64_t ticks = strtoull(field, &field, 10);
        total += ticks;
        busy += i == FIELD_IDLE || i == FIELD_IOWAIT ? 0 : ticks;
    }
    free(text);
    add_sample(probe, "CPUUtilization",
               percent((double)busy - (double)probe->cpu_busy_ticks,
                       (double)total - (double)probe->cpu_total_ticks),
               NULL);
    probe->cpu_busy_ticks = busy;
    probe->cpu_total_ticks = total;
}

static double meminfo_mib(const char *text, const char *label) {
    const char *line = strstr(text, label);
    return line != NULL ? strtod(line + strlen(label), NULL) / KIB : 0;
}

static void probe_memory(struct probe *probe) {
    char *text = read_text("/proc/meminfo");
    double total = meminfo_mib(text, "MemTotal:");
    double available = meminfo_mib(text, "MemAvailable:");
    free(text);
    add_sample(probe, "MemoryUsed", total - available, NULL);
    add_sample(probe, "MemoryAvailable", available, NULL);
    add_sample(probe, "MemoryUtilization", percent(total - available, total), NULL);
}

static void probe_disk(struct probe *probe) {
    struct statvfs disk;
    if (statvfs("/", &disk) != 0)
        return;
    double used = (double)(disk.f_blocks - disk.f_bfree) * (double)disk.f_frsize / GIB;
    double available = (double)disk.f_bavail * (double)disk.f_frsize / GIB;
    add_sample(probe, "DiskUsage", used, NULL);
    add_sample(probe, "DiskAvailable", available, NULL);
    add_sample(probe, "DiskUtilization", percent(used, used + available), NULL);
}

static void probe_workers(struct probe *probe) {
    for (struct str rest = buf_str(&probe->pids); rest.len > 0;) {
        char *pid = str_dup(str_cut(&rest, ','));
        char *path = mem_format("/proc/%s/statm", pid);
        char *text = read_text(path);
        int64_t pages = strtoll(text + strcspn(text, " "), NULL, 10);
        jsonx_set_int(probe->memory, pid, pages * sysconf(_SC_PAGESIZE));
        free(text);
        free(path);
        free(pid);
    }
}

/* Takes the next field off a line of nvidia-smi. Returns -1 for a field such as "[N/A]", which a
 * GPU that is divided by MIG gives. */
static int64_t take_number(struct str *line) {
    int64_t number = 0;
    return str_to_int(str_trim(str_cut(line, ',')), &number) ? number : -1;
}

static void add_usage(struct buf *out, const char *name, int64_t number, const char *unit) {
    buf_format(out, " %s [%s]::", name, unit);
    if (number >= 0)
        buf_format(out, "%d %s", (int)number, unit);
    else
        buf_add(out, STR("[N/A]"));
}

/* nvidia-smi lists every GPU, but the metrics cover the visible ones, numbered as workers do. */
static void take_gpu_line(struct probe *probe, struct str line) {
    struct str index = str_trim(str_cut(&line, ','));
    int64_t gpu = visible_gpus_position(index, str_trim(str_cut(&line, ',')));
    if (gpu < 0 || gpu >= probe->gpu_count || line.ptr == NULL)
        return;
    int64_t busy = take_number(&line);
    int64_t memory_busy = take_number(&line);
    int64_t used_mib = take_number(&line);
    int64_t total_mib = take_number(&line);
    char *device = mem_format("%d", (int)gpu);
    if (busy >= 0)
        add_sample(probe, "GPUUtilization", (double)busy, device);
    if (used_mib >= 0)
        add_sample(probe, "GPUMemoryUsed", (double)used_mib, device);
    if (used_mib >= 0 && total_mib > 0)
        add_sample(probe, "GPUMemoryUtilization", percent((double)used_mib, (double)total_mib),
                   device);
    struct buf usage = {0};
    buf_format(&usage, "gpuId::%s", device);
    add_usage(&usage, "utilization.gpu", busy, "%");
    add_usage(&usage, "utilization.memory", memory_busy, "%");
    add_usage(&usage, "memory.used", used_mib, "MiB");
    jsonx_set_text(probe->gpu_usage, device, buf_cstr(&usage));
    buf_free(&usage);
    free(device);
}

static bool run_lines(struct probe *probe, struct command command,
                      void (*take_line)(struct probe *, struct str), struct error *error) {
    command.timeout_ns = COMMAND_TIMEOUT_NS;
    command.cancelled = probe->cancelled;
    struct buf output = {0};
    bool ok = command_run(&command, &output, error);
    for (struct str rest = buf_str(&output); rest.len > 0;)
        take_line(probe, str_trim(str_cut(&rest, '\n')));
    buf_free(&output);
    return ok;
}

bool probe_machine(struct probe *probe, struct error *error) {
    static char *const nvidia_smi[] = {
        "nvidia-smi",
        "--query-gpu=index,uuid,utilization.gpu,utilization.memory,memory.used,memory.total",
        "--format=csv,noheader,nounits", NULL};
    probe_cpu(probe);
    probe_memory(probe);
    probe_disk(probe);
    probe_workers(probe);
    return probe->gpu_count == 0 ||
           run_lines(probe, (struct command){.argv = nvidia_smi}, take_gpu_line, error);
}

/* Either "PID:BYTES" or "NAME.UNIT:VALUE|#LABEL:VALUE,...|#hostname:...". */
static void take_script_line(struct probe *probe, struct str line) {
    struct str measure = str_cut(&line, '|');
    char *name = str_dup(str_before(str_cut(&measure, ':'), '.'));
    char *number = str_dup(measure);
    if (number != NULL && line.ptr == NULL) {
        jsonx_set_int(probe->memory, name, strtoll(number, NULL, 10));
    } else if (number != NULL) {
        json_t *sample = json_pack("[sf]", name, strtod(number, NULL));
        for (struct str labels = str_before(line, '|'); labels.len > 1;)
            json_array_append_new(sample, jsonx_string(str_after_last(str_cut(&labels, ','), ':')));
        json_array_append_new(probe->samples, sample);
    }
    free(name);
    free(number);
}

bool probe_with_script(struct probe *probe, char *const *argv, char *const *environment,
                       struct error *error) {
    buf_add_char(&probe->pids, '\n');
    struct command command = {
        .argv = argv, .environment = environment, .input = buf_str(&probe->pids)};
    return run_lines(probe, command, take_script_line, error);
}
