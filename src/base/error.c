#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/string_util.h"

bool error_set(struct error *err, const char *format, ...) {
    /* A temporary buffer allows `err->message` to be one of the arguments. */
    char message[sizeof err->message];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    STRING_COPY(err->message, message);
    return false;
}

int error_print(const struct error *err) {
    fprintf(stderr, "bwsurvey: %s\n", err->message);
    return EXIT_ERROR;
}
