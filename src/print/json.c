/* Inserts the separators and escapes of JSON. */
#include "print/json.h"

#include <math.h>

static void write_string(FILE *out, const char *string) {
    fputc('"', out);
    for (const unsigned char *c = (const unsigned char *)string; *c; c++) {
        if (*c < ' ' || *c == '"' || *c == '\\')
            fprintf(out, "\\u%04x", *c);
        else
            fputc(*c, out);
    }
    fputc('"', out);
}

static void begin_value(struct json *json, const char *key) {
    if (json->needs_comma)
        fputs(", ", json->out);
    if (key) {
        write_string(json->out, key);
        fputs(": ", json->out);
    }
    json->needs_comma = true;
}

void json_open(struct json *json, const char *key, char bracket) {
    begin_value(json, key);
    fputc(bracket, json->out);
    json->needs_comma = false;
}

void json_close(struct json *json, char bracket) {
    fputc(bracket, json->out);
    json->needs_comma = true;
}

void json_write_string(struct json *json, const char *key, const char *string) {
    begin_value(json, key);
    if (string)
        write_string(json->out, string);
    else
        fputs("null", json->out);
}

void json_write_number(struct json *json, const char *key, double number) {
    begin_value(json, key);
    if (!isfinite(number))
        fputs("null", json->out);
    else /* Integers such as sizes stay exact; samples have the precision of a float. */
        fprintf(json->out, number == trunc(number) ? "%.0f" : "%.7g", number);
}

void json_write_bool(struct json *json, const char *key, bool value) {
    begin_value(json, key);
    fputs(value ? "true" : "false", json->out);
}
