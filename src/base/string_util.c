#include "base/string_util.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/count_of.h"

/* Returns the length of the UTF-8 sequence at `string` and stores its code point, or returns 0 if
 * the sequence is invalid. Unlike mbrtowc(), it does not depend on an installed locale. */
static size_t decode_utf8(const char *string, uint32_t *code_point) {
    static const uint32_t min_code_points[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const unsigned char *bytes = (const unsigned char *)string;
    *code_point = bytes[0];
    if (bytes[0] < 0x80)
        return 1;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
        return 0;
    size_t length = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
    *code_point &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *code_point = *code_point << 6 | (bytes[i] & 0x3fU);
    }
    bool is_surrogate = *code_point >= 0xd800 && *code_point <= 0xdfff;
    bool is_in_range = *code_point >= min_code_points[length] && *code_point <= 0x10ffff;
    return is_in_range && !is_surrogate ? length : 0;
}

void string_copy_sanitized(char *destination, size_t capacity, const char *source) {
    size_t used = 0;
    while (*source) {
        uint32_t code_point = 0;
        size_t length = decode_utf8(source, &code_point);
        bool is_printable =
            length && code_point >= ' ' && (code_point < 0x7f || code_point >= 0xa0);
        size_t copy_length = is_printable ? length : 1;
        if (used + copy_length >= capacity)
            break;
        memmove(destination + used, is_printable ? source : "?", copy_length);
        used += copy_length;
        source += length ? length : 1;
    }
    destination[used] = '\0';
}

struct short_string string_format_bytes(uint64_t bytes) {
    static const struct {
        uint64_t bytes;
        const char *name;
    } units[] = {{GIB, "GiB"}, {1000000000, "GB"}, {MIB, "MiB"}, {1000000, "MB"},
                 {KIB, "KiB"}, {1000, "kB"},       {1, "B"}};
    size_t i = 0;
    while (i + 1 < COUNT_OF(units) && (bytes == 0 || bytes % units[i].bytes))
        i++;
    struct short_string result;
    snprintf(result.string, sizeof result.string, "%" PRIu64 " %s", bytes / units[i].bytes,
             units[i].name);
    return result;
}

struct short_string string_format_seconds(double seconds) {
    static const char *const units[] = {"s", "ms", "us", "ns"};
    size_t i = 0;
    for (; i + 1 < COUNT_OF(units) && seconds > 0 && seconds < 0.9995; i++)
        seconds *= 1000;
    struct short_string result;
    snprintf(result.string, sizeof result.string, seconds < 999.5 ? "%.3g %s" : "%.0f %s", seconds,
             units[i]);
    return result;
}
