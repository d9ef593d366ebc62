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

/* nvidia-smi lists every GPU, but the metrics cover the visible ones, numbered as workers do. */
static void take_gpu_line(struct probe *probe, struct str line) {
    struct str index = str_trim(str_cut(&line, ','));
    int64_t gpu = visible_gpus_position(index, str_trim(str_cut(&line, ',')));
    if (gpu < 0 || gpu >= probe->gpu_count || line.ptr == NULL)
        return;
    int64_t numbers[4] = {0}; /* Any may be "[N/A]". */
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        str_to_int(str_trim(str_cut(&line, ',')), &numbers[i]);
    char *device = mem_format("%d", (int)gpu);
    add_sample(probe, "GPUUtilization", (double)numbers[0], device);
    add_sample(probe, "GPUMemoryUsed", (double)numbers[2], device);
    add_sample(probe, "GPUMemoryUtilization", percent((double)numbers[2], (double)numbers[3]),
               device);
    json_object_set_new(probe->gpu_usage, device,
                        json_sprintf("gpuId::%s utilization.gpu [%%]::%d %% utilization.memory "
                                     "[%%]::%d %% memory.used [MiB]::%d MiB",
                                     device, (int)numbers[0], (int)numbers[1], (int)numbers[2]));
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
