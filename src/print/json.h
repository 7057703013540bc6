/* A streaming JSON writer. `key` is nullptr inside an array and at the top level. */
#pragma once

#include <stdio.h>

struct json {
    FILE *out;
    bool needs_comma;
};

/* `bracket` is '{' or '[' to open, and '}' or ']' to close. */
void json_open(struct json *json, const char *key, char bracket);
void json_close(struct json *json, char bracket);

/* nullptr and non-finite numbers are written as null. `string` must be valid UTF-8, as
 * string_copy_sanitized ensures. */
void json_write_string(struct json *json, const char *key, const char *string);
void json_write_number(struct json *json, const char *key, double number);
void json_write_bool(struct json *json, const char *key, bool value);
