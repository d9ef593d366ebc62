#include "onnx/classifier.h"

#include "base/fs.h"
#include "base/mem.h"
#include "base/units.h"
#include "base/yaml_doc.h"
#include "onnx/jpeg_image.h"
#include "onnx/resize.h"

#include <ctype.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#define LABELS_FILE "index_to_name.json"
#define IMAGE_BYTES (RESIZE_FLOATS * sizeof(float))

enum {
    TOP_COUNT = 5,
    DECODERS_MAX = 64,
};

struct classifier {
    struct session *session;
    const struct load *load;
    json_t *labels;    /* From a class's number to its name. NULL if classes go by number. */
    size_t fixed_rows; /* 0 if the model takes any number of images. */
    struct buf planes;
};

struct image {
    struct item *item;
    struct str file;
    bool decoded;
};

struct decoding {
    const struct classifier *classifier;
    struct image *images;
    size_t count;
    atomic_size_t next;
};

static struct shape input_shape(size_t rows) {
    return (struct shape){4, {(int64_t)rows, 3, RESIZE_SIDE, RESIZE_SIDE}};
}

static bool is_imagenet_model(const struct signature *signature) {
    if (signature->inputs.count != 1 ||
        signature->outputs.count + signature->hidden_output_count != 1)
        return false;
    const struct port *input = &signature->inputs.items[0];
    const struct tensor_type *fp32 = tensor_type_find(STR("FP32"));
    struct shape wanted = input_shape(1);
    bool fits = input->type == fp32 && signature->outputs.items[0].type == fp32 &&
                input->shape.rank == wanted.rank;
    for (size_t i = 1; fits && i < wanted.rank; i++)
        fits = input->shape.sizes[i] < 0 || input->shape.sizes[i] == wanted.sizes[i];
    return fits;
}

/* The YAML's `handler` settings. Returns a new reference, or NULL. */
static json_t *read_settings(const struct load *load) {
    char *path = load_manifest_path(load, "configFile");
    struct error ignored;
    json_t *config = path != NULL ? yaml_doc_read(path, &ignored) : NULL;
    json_t *settings = json_incref(json_object_get(config, "handler"));
    json_decref(config);
    free(path);
    return settings;
}

static bool wants_profile(const json_t *settings) {
    const json_t *profile = json_object_get(settings, "profile");
    struct str profiler = str_trim(str_of(getenv("ENABLE_TORCH_PROFILER")));
    static const char *const off[] = {"", "0", "false", "no", "off"};
    for (size_t i = 0; i < COUNT_OF(off); i++) {
        if (str_is_nocase(profiler, off[i]))
            return profile != NULL && !json_is_false(profile) && !json_is_null(profile);
    }
    return true;
}

static bool decodes_on_cpu(const json_t *settings, const struct load *load) {
    const json_t *own = json_object_get(settings, "image_decoding");
    bool is_set = own != NULL && !json_is_null(own);
    struct str choice = is_set ? jsonx_str(own) : str_of(getenv("FLAMBEAU_IMAGE_DECODING"));
    return (!is_set && choice.len == 0) || str_is(choice, "pillow") ||
           (str_is(choice, "device") && load->gpu < 0);
}

static bool add_label(json_t *labels, const char *number, json_t *entry) {
    if (json_array_size(entry) > 0)
        entry = json_array_get(entry, json_array_size(entry) - 1);
    return json_is_string(entry) && json_object_set(labels, number, entry) == 0;
}

static json_t *read_labels(const struct load *load) {
    json_t *entries = load_read_json(load, LABELS_FILE);
    json_t *names = json_object_get(entries, "object_type_names");
    json_t *labels = json_object();
    bool ok = json_is_object(entries);
    if (json_is_array(names)) {
        for (size_t i = 0; ok && i < json_array_size(names); i++) {
            char number[24];
            snprintf(number, sizeof number, "%zu", i);
            ok = add_label(labels, number, json_array_get(names, i));
        }
    } else {
        for (void *at = json_object_iter(entries); ok && at != NULL;
             at = json_object_iter_next(entries, at))
            ok = add_label(labels, json_object_iter_key(at), json_object_iter_value(at));
    }
    json_decref(entries);
    if (ok)
        return labels;
    json_decref(labels);
    return NULL;
}

struct classifier *classifier_new(struct session *session, const struct load *load,
                                  struct error *error) {
    char *labels_path = mem_format("%s/" LABELS_FILE, load->model_dir);
    char *model_file = load_manifest_path(load, "modelFile");
    bool has_labels = fs_is_file(labels_path);
    json_t *labels = has_labels ? read_labels(load) : NULL;
    json_t *settings = read_settings(load);
    const char *obstacle = NULL;
    if (model_file != NULL)
        obstacle = "the archive has a model file";
    else if (!is_imagenet_model(session_signature(session)))
        obstacle = "the model does not take one FP32 tensor of [N,3,224,224] and give one";
    else if (wants_profile(settings))
        obstacle = "profiling is on";
    else if (!decodes_on_cpu(settings, load))
        obstacle = "image_decoding is not pillow";
    else if (has_labels && labels == NULL)
        obstacle = LABELS_FILE " is not a UTF-8 JSON object of labels";
    json_decref(settings);
    free(model_file);
    free(labels_path);
    if (obstacle != NULL) {
        json_decref(labels);
        error_set(error, ERROR_INVALID_MODEL, "%s", obstacle);
        return NULL;
    }
    if (!has_labels)
        fputs("There is no " LABELS_FILE ", so classes will have numbers instead of names\n",
              stderr);
    int64_t rows = session_signature(session)->inputs.items[0].shape.sizes[0];
    struct classifier *classifier = mem_zeroed(sizeof *classifier);
    *classifier = (struct classifier){session, load, labels, rows > 0 ? (size_t)rows : 0};
    return classifier;
}

void classifier_free(struct classifier *classifier) {
    if (classifier == NULL)
        return;
    json_decref(classifier->labels);
    buf_free(&classifier->planes);
    free(classifier);
}

/* The item's JPEG file. Absent unless the Python handler would also get the item as JPEG bytes to
 * classify. */
static struct str jpeg_of(const struct item *item) {
    struct item_param param = item_param(item, "data");
    if (param.value.len == 0)
        param = item_param(item, "body");
    bool is_text = str_starts_nocase(param.content_type, "text") ||
                   str_starts_nocase(param.content_type, "application/json") ||
                   str_starts_nocase(param.content_type, TENSOR_CONTENT_TYPE);
    bool is_plain = !is_text && item->operation == OPERATION_PREDICT;
    return is_plain && jpeg_image_is_jpeg(param.value) ? param.value : STR_NONE;
}

static float *planes_of(const struct classifier *classifier, size_t row) {
    return (float *)(void *)classifier->planes.ptr + row * RESIZE_FLOATS;
}

static void *decode_some(void *data) {
    struct decoding *decoding = data;
    const struct classifier *classifier = decoding->classifier;
    for (size_t i; (i = atomic_fetch_add(&decoding->next, 1)) < decoding->count;) {
        struct image *image = &decoding->images[i];
        image->decoded = jpeg_image_prepare(image->file, classifier->load->limits_pixels,
                                            planes_of(classifier, i));
    }
    return NULL;
}

/* Decodes on all of the worker's threads. Moves the images that decoded to the front of `images`,
 * and returns their number. */
static size_t decode_all(struct classifier *classifier, struct image *images, size_t count) {
    buf_reserve(&classifier->planes, (count + classifier->fixed_rows) * IMAGE_BYTES);
    struct decoding decoding = {classifier, images, count};
    size_t wanted = min_u64(count, (size_t)session_threads(classifier->session));
    pthread_t helpers[DECODERS_MAX];
    size_t started = 0;
    while (started + 1 < min_u64(wanted, DECODERS_MAX) &&
           pthread_create(&helpers[started], NULL, decode_some, &decoding) == 0)
        started++;
    decode_some(&decoding);
    while (started > 0)
        pthread_join(helpers[--started], NULL);

    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (!images[i].decoded)
            continue;
        if (kept < i)
            memcpy(planes_of(classifier, kept), planes_of(classifier, i), IMAGE_BYTES);
        images[kept++] = images[i];
    }
    return kept;
}

/* Fills `best` with the highest scores' classes, highest first, and returns how many. */
static size_t find_best(const float *scores, size_t classes, size_t *best) {
    size_t count = 0;
    for (size_t i = 0; i < classes; i++) {
        size_t place = count < TOP_COUNT ? count++ : TOP_COUNT;
        for (; place > 0 && scores[i] > scores[best[place - 1]]; place--) {
            if (place < TOP_COUNT)
                best[place] = best[place - 1];
        }
        if (place < TOP_COUNT)
            best[place] = i;
    }
    return count;
}

/* As Python's `json` writes it: in ASCII, with lower-case escapes. */
static void add_label_text(struct buf *out, const char *label) {
    json_t *string = json_string(label);
    size_t at = out->len;
    jsonx_dump(out, string, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    json_decref(string);
    for (; at < out->len; at++) {
        if (out->ptr[at] != '\\' || out->ptr[++at] != 'u')
            continue;
        for (size_t digit = 1; digit <= 4; digit++)
            out->ptr[at + digit] = (char)tolower(out->ptr[at + digit]);
    }
}

/* As Python's `repr` writes it. */
static void add_probability(struct buf *out, double probability) {
    char text[32];
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, probability);
        if (strtod(text, NULL) == probability)
            break;
    }
    buf_format(out, "%s%s", text, strpbrk(text, ".e") == NULL ? ".0" : "");
}

/* A new object from label to probability, or NULL. Of equal labels, the later value wins. */
static json_t *top_classes(const struct classifier *classifier, const float *scores,
                           size_t classes) {
    size_t best[TOP_COUNT] = {0};
    size_t count = find_best(scores, classes, best);
    double total = 0;
    for (size_t i = 0; i < classes; i++)
        total += expf(scores[i] - scores[best[0]]);
    if (!(total > 0)) /* No classes, or a NaN. */
        return NULL;
    json_t *top = json_object();
    for (size_t i = 0; i < count; i++) {
        char number[24];
        snprintf(number, sizeof number, "%zu", best[i]);
        const char *label = classifier->labels == NULL
                                ? number
                                : json_string_value(json_object_get(classifier->labels, number));
        if (label == NULL) {
            json_decref(top);
            return NULL;
        }
        float probability = (float)(expf(scores[best[i]] - scores[best[0]]) / total);
        json_object_set_new(top, label, json_real(probability));
    }
    return top;
}

static bool answer_one(const struct classifier *classifier, struct item *item, const float *scores,
                       size_t classes) {
    json_t *top = top_classes(classifier, scores, classes);
    if (top == NULL)
        return false;
    struct buf body = {0};
    for (void *at = json_object_iter(top); at != NULL; at = json_object_iter_next(top, at)) {
        buf_add(&body, body.len == 0 ? STR("{\n  ") : STR(",\n  "));
        add_label_text(&body, json_object_iter_key(at));
        buf_add(&body, STR(": "));
        add_probability(&body, json_real_value(json_object_iter_value(at)));
    }
    buf_add(&body, STR("\n}"));
    item_answer(item, WIRE_FORMAT_JSON, STR_NONE, buf_str(&body), classifier->load->body_bytes_max);
    buf_free(&body);
    json_decref(top);
    return true;
}

/* Runs the model on `count` decoded images from `first` on, padded with blank images if the model
 * has a fixed batch size. Returns how many were answered. */
static size_t classify(struct classifier *classifier, const struct image *images, size_t first,
                       size_t count) {
    size_t rows = max_u64(count, classifier->fixed_rows);
    memset(planes_of(classifier, first + count), 0, (rows - count) * IMAGE_BYTES);
    struct value input = {tensor_type_find(STR("FP32")),
                          input_shape(rows),
                          {(char *)planes_of(classifier, first), rows * IMAGE_BYTES}};
    struct value output = {0};
    struct error ignored;
    size_t answered = 0;
    if (session_run(classifier->session, &input, NULL, &output, &ignored) &&
        output.shape.rank == 2 && output.shape.sizes[0] == (int64_t)rows && output.raw.len > 0) {
        size_t classes = (size_t)output.shape.sizes[1];
        const float *scores = (const float *)(void *)output.raw.ptr;
        for (size_t i = 0; i < count; i++)
            answered +=
                answer_one(classifier, images[first + i].item, scores + i * classes, classes);
    }
    buf_free(&output.raw);
    return answered;
}

size_t classifier_answer(struct classifier *classifier, struct item *items, size_t count) {
    struct image *images = mem_zeroed(count * sizeof *images);
    size_t image_count = 0;
    for (size_t i = 0; i < count; i++) {
        struct str file = jpeg_of(&items[i]);
        if (file.ptr != NULL)
            images[image_count++] = (struct image){&items[i], file};
    }
    image_count = decode_all(classifier, images, image_count);
    size_t step = classifier->fixed_rows > 0 ? classifier->fixed_rows : image_count;
    size_t answered = 0;
    for (size_t first = 0; first < image_count; first += step)
        answered += classify(classifier, images, first, min_u64(step, image_count - first));
    free(images);
    return answered;
}
