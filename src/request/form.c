#include "request/form.h"

#include "base/text.h"
#include "base/url.h"

#define BOUNDARY_BYTES_MAX 200

static const char too_many_parts[] = "it has more than the limit of 10000 fields";

/* The value of `name` among a header's "; name=value" attributes, or an absent view. */
static struct str attribute(struct str header, const char *name) {
    for (str_cut(&header, ';'); header.len > 0;) {
        size_t len = 0;
        while (len < header.len && header.ptr[len] != '=' && header.ptr[len] != ';')
            len++;
        struct str key = str_trim((struct str){header.ptr, len});
        header = str_skip(header, len);
        struct str value = STR("");
        if (str_starts(header, "=")) {
            header = str_trim(str_skip(header, 1));
            bool quoted = str_starts(header, "\"");
            header = str_skip(header, quoted);
            value = quoted ? str_cut(&header, '"') : str_trim(str_before(header, ';'));
        }
        if (str_is_nocase(key, name))
            return value;
        str_cut(&header, ';');
    }
    return STR_NONE;
}

static struct str as_utf8(struct request *request, struct str text) {
    if (text_is_utf8(text))
        return text;
    struct buf clean = {0};
    text_add_utf8(&clean, text);
    struct str copy = arena_copy(&request->arena, buf_str(&clean));
    request_charge(request, copy.len);
    buf_free(&clean);
    return copy;
}

static struct str media_type(struct str content_type) {
    return str_trim(str_before(content_type, ';'));
}

static const char *parse_urlencoded(struct request *request) {
    request_charge(request, request->body.len); /* Decoding may copy the whole body. */
    for (struct str rest = buf_str(&request->body); rest.len > 0;) {
        struct str value = str_cut(&rest, '&');
        struct str name = str_cut(&value, '=');
        /* TorchServe drops the last field if it has no "=". So JSON that is sent with a bare `curl
         * -d` gives no field at all. */
        if (value.ptr == NULL && (name.len == 0 || rest.ptr == NULL))
            continue;
        if (request->param_count == FORM_PARTS_MAX)
            return too_many_parts;
        if (!url_decode(&request->arena, name, URL_QUERY, &name) ||
            !url_decode(&request->arena, value, URL_QUERY, &value))
            return "it has a bad % escape; if the body is not a form, send its own Content-Type";
        request_add_param(request,
                          (struct request_param){.name = as_utf8(request, name), .value = value});
    }
    return NULL;
}

/* Takes a part's headers, and the empty line after them, off `*part`. */
static const char *parse_part_head(struct str *part, struct request_param *param) {
    bool encoded = false;
    struct str disposition = STR_NONE;
    struct str content_type = STR("application/octet-stream");
    for (size_t size = 0; part->len > 0;) {
        struct str value = str_cut(part, '\n');
        size += value.len + 1;
        if (size > FORM_PART_HEAD_BYTES_MAX)
            return "a part's headers are above the limit of 16 KiB";
        if (str_trim(value).len == 0)
            break;
        struct str name = str_trim(str_cut(&value, ':'));
        if (value.ptr == NULL)
            return "a part has a header line without a colon";
        value = str_trim(value);
        if (str_is_nocase(name, "content-disposition"))
            disposition = value;
        else if (str_is_nocase(name, "content-type"))
            content_type = media_type(value);
        else if (str_is_nocase(name, "content-transfer-encoding"))
            encoded = !str_is_nocase(value, "binary") && !str_is_nocase(value, "8bit") &&
                      !str_is_nocase(value, "7bit");
    }
    param->name = attribute(disposition, "name");
    if (attribute(disposition, "filename").ptr != NULL ||
        attribute(disposition, "filename*").ptr != NULL) {
        param->content_type = content_type;
        if (encoded)
            return "a file has a Content-Transfer-Encoding; send its bytes as they are";
    }
    return param->name.ptr != NULL ? NULL : "a part has no name";
}

static const char *add_part(struct request *request, struct str part) {
    if (request->param_count == FORM_PARTS_MAX)
        return too_many_parts;
    struct request_param param = {0};
    const char *fault = parse_part_head(&part, &param);
    if (fault == NULL)
        request_add_param(request,
                          (struct request_param){as_utf8(request, param.name),
                                                 as_utf8(request, param.content_type), part});
    return fault;
}

/* `*rest` is what follows text that looks like a boundary. Returns whether it really is one. If so,
 * moves `*rest` past the end of the line, or makes `*rest` absent after the closing boundary. */
static bool take_boundary_end(struct str *rest) {
    if (str_starts(*rest, "--")) {
        *rest = STR_NONE;
        return true;
    }
    size_t len = 0;
    while (len < rest->len && str_has(STR(" \t\r"), rest->ptr[len]))
        len++;
    bool ends = len < rest->len && rest->ptr[len] == '\n';
    if (ends)
        *rest = str_skip(*rest, len + 1);
    return ends;
}

/* Takes the text up to the next boundary, and that boundary, off `*rest`. */
static bool take_part(struct str *rest, struct str delimiter, struct str *part) {
    for (struct str tail = *rest; tail.len > 0;) {
        const char *found = memmem(tail.ptr, tail.len, delimiter.ptr, delimiter.len);
        if (found == NULL)
            break;
        tail = str_skip(tail, (size_t)(found - tail.ptr) + delimiter.len);
        if (take_boundary_end(&tail)) {
            *part = (struct str){rest->ptr, (size_t)(found - rest->ptr)};
            part->len -= str_ends(*part, "\r");
            *rest = tail;
            return true;
        }
    }
    return false;
}

static const char *parse_multipart(struct request *request, struct str boundary) {
    if (boundary.len > BOUNDARY_BYTES_MAX)
        return "its boundary is above the limit of 200 bytes";
    char text[BOUNDARY_BYTES_MAX + 3] = "\n--";
    memcpy(text + 3, boundary.ptr, boundary.len);
    struct str delimiter = {text, boundary.len + 3};

    /* Unlike the other boundaries, the first needs no line break before it. */
    struct str rest = buf_str(&request->body);
    struct str opening = str_skip(delimiter, 1);
    struct str after = rest.len >= opening.len ? str_skip(rest, opening.len) : STR_NONE;
    struct str part;
    if (after.ptr != NULL && str_equal((struct str){rest.ptr, opening.len}, opening) &&
        take_boundary_end(&after))
        rest = after;
    else if (!take_part(&rest, delimiter, &part))
        return "the boundary that Content-Type names is not in the body";

    const char *fault = NULL;
    while (fault == NULL && rest.ptr != NULL)
        fault = take_part(&rest, delimiter, &part) ? add_part(request, part)
                                                   : "it ends before its closing boundary";
    return fault;
}

void form_fill_params(struct request *request, struct str content_type) {
    struct str type = media_type(content_type);
    struct str boundary =
        str_is_nocase(type, "multipart/form-data") ? attribute(content_type, "boundary") : STR_NONE;
    if (boundary.len > 0)
        request->form_fault = str_of(parse_multipart(request, boundary));
    else if (str_is_nocase(type, "application/x-www-form-urlencoded"))
        request->form_fault = str_of(parse_urlencoded(request));
    else
        request_add_param(request,
                          (struct request_param){STR("body"), arena_copy(&request->arena, type),
                                                 buf_str(&request->body)});
}
