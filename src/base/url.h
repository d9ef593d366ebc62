/* url: percent-encoding, query strings and schemes. */
#pragma once

#include "base/arena.h"

enum url_part {
    URL_PATH,
    URL_QUERY, /* Where "+" is a space. */
};

/* Fails on a bad % escape. `*decoded` may be `text` itself, or lives in `arena`. */
bool url_decode(struct arena *arena, struct str text, enum url_part part, struct str *decoded);
/* Takes the next pair off a query, still encoded. Pairs end at "&" or ";". */
bool url_next_pair(struct str *query, struct str *name, struct str *value);

bool url_is_http(struct str url);
bool url_is_file(struct str url);
/* The last path component, without a query. Also takes a plain path. */
struct str url_file_name(struct str url);
/* An http URL as AWS signs it: each byte escaped unless it is unreserved, and the query sorted. The
 * caller frees it. */
char *url_canonical(struct str url);
