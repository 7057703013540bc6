/* string_copy_sanitized() against the C library's UTF-8 encoder, and at its boundaries. */
#include <locale.h>
#include <stdlib.h>
#include <wchar.h>

#include "base/string_util.h"
#include "unit/check.h"

static const char *sanitize_string(const char *source, size_t capacity) {
    static char copy[32];
    string_copy_sanitized(copy, capacity, source);
    return copy;
}

static void test_truncates_at_character_boundaries(void) {
    CHECK_STRING(sanitize_string("Zürich", 3), "Z");
    CHECK_STRING(sanitize_string("Zürich", 4), "Zü");
    CHECK_STRING(sanitize_string("a\U0001f600", 5), "a");
    CHECK_STRING(sanitize_string("a\U0001f600", 6), "a\U0001f600");
}

static void test_replaces_control_characters_and_invalid_sequences(void) {
    CHECK_STRING(sanitize_string("a\n\x7f\xc2\x9bz", 32), "a???z");
    CHECK_STRING(sanitize_string("\xc0\xaf", 32), "??");           /* overlong */
    CHECK_STRING(sanitize_string("\xed\xa0\x80", 32), "???");      /* a surrogate */
    CHECK_STRING(sanitize_string("\xf4\x90\x80\x80", 32), "????"); /* above U+10FFFF */
    CHECK_STRING(sanitize_string("\xe2\x82", 32), "??");           /* truncated */
}

static void test_keeps_every_printable_code_point(void) {
    size_t changed_count = 0;
    for (wchar_t code_point = 0xa0; code_point <= 0x10ffff; code_point++) {
        char encoded[8] = "";
        if (wcrtomb(encoded, code_point, &(mbstate_t){}) != (size_t)-1)
            changed_count += strcmp(sanitize_string(encoded, 32), encoded) != 0;
    }
    CHECK(changed_count == 0);
}

int main(void) {
    test_truncates_at_character_boundaries();
    test_replaces_control_characters_and_invalid_sequences();
    if (CHECK(setlocale(LC_CTYPE, "C.UTF-8")))
        test_keeps_every_printable_code_point();
    return check_report_results();
}
