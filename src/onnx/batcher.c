#include "onnx/batcher.h"

#include "base/mem.h"
#include "onnx/element.h"

#include <math.h>
#include <stdio.h>

enum {
    CHECKS_MAX = 4
};

/* Jobs whose inputs can be joined. */
struct group {
    const struct signature *signature;
    struct job **jobs;
    size_t count;
};

static bool first_axes_are_dynamic(const struct ports *ports) {
    for (size_t i = 0; i < ports->count; i++) {
        if (ports->items[i].shape.rank == 0 || ports->items[i].shape.sizes[0] >= 0)
            return false;
    }
    return ports->count > 0;
}

struct batcher batcher_for(struct session *session) {
    const struct signature *signature = session_signature(session);
    return (struct batcher){session, first_axes_are_dynamic(&signature->inputs) &&
                                         first_axes_are_dynamic(&signature->outputs)};
}

static int64_t rows_of(const struct job *job) {
    return job->request.inputs[0].shape.sizes[0];
}

/* Whether each of the job's inputs has the same number of rows, and is otherwise like `first`'s. */
static bool fits_with(const struct job *job, const struct job *first) {
    for (size_t i = 0; i < job->request.signature->inputs.count; i++) {
        const struct value *input = &job->request.inputs[i];
        if (input->raw.len == 0 || input->shape.sizes[0] != rows_of(job) ||
            !shape_equal_from(&input->shape, &first->request.inputs[i].shape, 1))
            return false;
    }
    return true;
}

static void run_alone(struct batcher *batcher, struct job *job) {
    const struct infer_request *request = &job->request;
    size_t count = request->signature->outputs.count;
    job->outputs = values_new(count);
    if (!session_run(batcher->session, request->inputs, request->wanted, job->outputs,
                     &job->error)) {
        values_free(job->outputs, count);
        job->outputs = NULL;
    }
}

static struct value *join_inputs(const struct group *group) {
    struct value *joined = values_new(group->signature->inputs.count);
    for (size_t i = 0; i < group->signature->inputs.count; i++) {
        joined[i].type = group->jobs[0]->request.inputs[i].type;
        joined[i].shape = group->jobs[0]->request.inputs[i].shape;
        joined[i].shape.sizes[0] = 0;
        for (size_t j = 0; j < group->count; j++) {
            joined[i].shape.sizes[0] += rows_of(group->jobs[j]);
            buf_add(&joined[i].raw, buf_str(&group->jobs[j]->request.inputs[i].raw));
        }
    }
    return joined;
}

static void split_output(const struct group *group, size_t port, const struct value *joined) {
    struct str rest = buf_str(&joined->raw);
    for (size_t j = 0; j < group->count; j++) {
        struct value *part = &group->jobs[j]->outputs[port];
        *part = (struct value){joined->type, joined->shape};
        part->shape.sizes[0] = rows_of(group->jobs[j]);
        size_t count = 0;
        shape_count(&part->shape, &count);
        struct str start = rest;
        rest = str_skip(rest, count * part->type->element_bytes);
        for (struct str element; part->type->kind == TENSOR_BYTES && count > 0; count--)
            tensor_next_bytes_element(&rest, &element);
        buf_add_bytes(&part->raw, start.ptr, start.len - rest.len);
    }
}

static void stop_joining(struct batcher *batcher, size_t port, const char *reason) {
    if (batcher->may_join)
        fprintf(stderr, "Requests will run one at a time, since the output '%s' %s\n",
                session_signature(batcher->session)->outputs.items[port].name, reason);
    batcher->may_join = false;
}

/* Gives every job its outputs, or none of them. */
static bool run_joined(struct batcher *batcher, const struct group *group) {
    size_t count = group->signature->outputs.count;
    bool *wanted = mem_zeroed(count * sizeof *wanted);
    for (size_t j = 0; j < group->count; j++) {
        for (size_t i = 0; i < count; i++)
            wanted[i] = wanted[i] || group->jobs[j]->request.wanted[i];
    }
    struct value *inputs = join_inputs(group);
    struct value *outputs = values_new(count);
    struct error ignored;
    bool ok = session_run(batcher->session, inputs, wanted, outputs, &ignored);
    for (size_t i = 0; ok && i < count; i++) {
        ok = !wanted[i] ||
             (outputs[i].shape.rank > 0 && outputs[i].shape.sizes[0] == inputs[0].shape.sizes[0]);
        if (!ok)
            stop_joining(batcher, i, "does not have one row for each row of the input");
    }
    for (size_t j = 0; ok && j < group->count; j++)
        group->jobs[j]->outputs = values_new(count);
    for (size_t i = 0; ok && i < count; i++) {
        if (wanted[i])
            split_output(group, i, &outputs[i]);
    }
    values_free(outputs, count);
    values_free(inputs, group->signature->inputs.count);
    free(wanted);
    return ok;
}

/* Whether two outputs match. The batch size can change the order of additions, so floating-point
 * numbers only need to be close. A GPU may multiply 32-bit floats as TF32 at one batch size and not
 * at another, and TF32 has only the precision of a 16-bit float. */
static bool agree(const struct value *a, const struct value *b, bool on_gpu) {
    if (!shape_equal_from(&a->shape, &b->shape, 0))
        return false;
    if (a->type->kind != TENSOR_FLOAT)
        return str_equal(buf_str(&a->raw), buf_str(&b->raw));
    double largest = 0;
    double difference = 0;
    for (size_t at = 0; at < a->raw.len; at += a->type->element_bytes) {
        double x = element_real(a->type, a->raw.ptr + at);
        double y = element_real(a->type, b->raw.ptr + at);
        if (isfinite(x) && isfinite(y)) {
            largest = fmax(largest, fabs(x));
            difference = fmax(difference, fabs(x - y));
        } else if (x != y && !(isnan(x) && isnan(y))) {
            return false;
        }
    }
    return difference <= largest * (a->type->element_bytes > 2 && !on_gpu ? 1e-4 : 1e-2);
}

/* Runs the job again alone and keeps those outputs. If they differ from the outputs of the joined
 * run, stops joining requests. */
static void check_alone(struct batcher *batcher, struct job *job) {
    size_t count = job->request.signature->outputs.count;
    struct value *joined = job->outputs;
    run_alone(batcher, job);
    for (size_t i = 0; i < count; i++) {
        if (job->request.wanted[i] &&
            (job->outputs == NULL ||
             !agree(&job->outputs[i], &joined[i], session_is_on_gpu(batcher->session))))
            stop_joining(batcher, i, "depends on the other requests in a batch");
    }
    values_free(joined, count);
}

static bool are_copies(const struct group *group) {
    for (size_t j = 1; j < group->count; j++) {
        for (size_t i = 0; i < group->signature->inputs.count; i++) {
            if (!str_equal(buf_str(&group->jobs[0]->request.inputs[i].raw),
                           buf_str(&group->jobs[j]->request.inputs[i].raw)))
                return false;
        }
    }
    return true;
}

static void run_group(struct batcher *batcher, const struct group *group) {
    if (group->count == 1 || !run_joined(batcher, group)) {
        for (size_t j = 0; j < group->count; j++)
            run_alone(batcher, group->jobs[j]);
        return;
    }
    int *checks = are_copies(group) ? &batcher->checks_of_copies : &batcher->checks_of_others;
    if (*checks == CHECKS_MAX)
        return;
    ++*checks;
    for (size_t j = 0; j < group->count; j++)
        check_alone(batcher, group->jobs[j]);
}

void batcher_run(struct batcher *batcher, struct job *jobs, size_t count) {
    struct group group = {session_signature(batcher->session),
                          mem_zeroed(count * sizeof *group.jobs)};
    for (size_t first = 0; first < count; first++) {
        if (jobs[first].finished)
            continue;
        group.jobs[0] = &jobs[first];
        group.count = 1;
        bool may_join = batcher->may_join && fits_with(&jobs[first], &jobs[first]);
        for (size_t i = first + 1; may_join && i < count; i++) {
            if (!jobs[i].finished && fits_with(&jobs[i], &jobs[first]))
                group.jobs[group.count++] = &jobs[i];
        }
        run_group(batcher, &group);
        for (size_t j = 0; j < group.count; j++)
            group.jobs[j]->finished = true;
    }
    free(group.jobs);
}
