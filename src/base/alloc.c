#include "base/alloc.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"

static void *exit_if_null(void *memory) {
    if (!memory) {
        fputs("bwsurvey: out of memory\n", stderr);
        _exit(EXIT_ERROR);
    }
    return memory;
}

void *alloc_zeroed(size_t count, size_t size) {
    return exit_if_null(calloc(count ? count : 1, size));
}

void *alloc_resize(void *array, size_t count, size_t size) {
    return exit_if_null(reallocarray(array, count ? count : 1, size));
}

char *string_format(const char *format, ...) {
    char *string = nullptr;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&string, format, args);
    va_end(args);
    return exit_if_null(length < 0 ? nullptr : string);
}

float *alloc_nans(size_t count) {
    float *values = alloc_zeroed(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = NAN;
    return values;
}
