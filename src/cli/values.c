/* Parsers of option values: sizes, durations, counts, profiles and mode lists. */
#include "cli/values.h"

#include <ctype.h>
#include <fnmatch.h>
#include <math.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/string_table.h"
#include "base/string_util.h"

#define SPACES " \t\r\n"
#define SEPARATORS SPACES ",;"
#define DIGITS "0123456789"

struct unit {
    const char *spellings; /* space-delimited */
    double factor;
};

static const struct unit byte_units[] = {{"  b byte bytes ", 1}, {" k ki kib ", 0x1p10},
                                         {" m mi mib ", 0x1p20}, {" g gi gib ", 0x1p30},
                                         {" t ti tib ", 0x1p40}, {" kb ", 1e3},
                                         {" mb ", 1e6},          {" gb ", 1e9},
                                         {" tb ", 1e12},         {nullptr, 0}};
static const struct unit time_units[] = {{"  s sec secs second seconds ", 1},
                                         {" ms ", 1e-3},
                                         {" m min mins minute minutes ", 60},
                                         {" h hr hrs hour hours ", 3600},
                                         {" d day days ", 86400},
                                         {nullptr, 0}};
static const struct unit no_units[] = {{"  ", 1}, {nullptr, 0}};

static const char *skip_characters(const char *input, const char *characters) {
    return input + strspn(input, characters);
}

/* Returns the end of a decimal number. strtod alone would also accept "inf", "0x10" and the "4." of
 * "4..8". */
static const char *find_number_end(const char *input) {
    const char *end = skip_characters(input, DIGITS);
    if (end[0] == '.' && isdigit((unsigned char)end[1]))
        end = skip_characters(end + 1, DIGITS);
    if (end == input || (*end != 'e' && *end != 'E'))
        return end;
    const char *exponent = end + 1 + (end[1] == '+' || end[1] == '-');
    return isdigit((unsigned char)*exponent) ? skip_characters(exponent, DIGITS) : end;
}

/* Parses a number with its unit, and advances `*input` past them. Returns NaN if invalid. */
static double parse_quantity(const char **input, const struct unit *units) {
    const char *start = skip_characters(*input, SPACES), *end = find_number_end(start);
    const char *unit = skip_characters(end, SPACES);
    int unit_length = 0;
    while (isalpha((unsigned char)unit[unit_length]))
        unit_length++;
    char *number = string_format("%.*s", (int)(end - start), start);
    char *spelling = string_format(" %.*s ", unit_length, unit);
    while (units->spellings && !strcasestr(units->spellings, spelling))
        units++;
    double value = units->spellings && end > start ? strtod(number, nullptr) * units->factor : NAN;
    free(number);
    free(spelling);
    *input = unit_length ? unit + unit_length : end;
    return value;
}

static double parse_single_quantity(const char *input, const struct unit *units) {
    double value = parse_quantity(&input, units);
    return *skip_characters(input, SPACES) ? NAN : value;
}

/* Inserts `size` into the ascending array `sizes` of capacity SIZES_MAX, unless it is present. */
[[nodiscard]] static bool add_size(uint64_t *sizes, size_t *count, uint64_t size,
                                   struct error *err) {
    size_t index = 0;
    while (index < *count && sizes[index] < size)
        index++;
    if (index < *count && sizes[index] == size)
        return true;
    if (*count == SIZES_MAX)
        return error_set(err, "more than %d sizes", SIZES_MAX);
    memmove(sizes + index + 1, sizes + index, ((*count)++ - index) * sizeof size);
    sizes[index] = size;
    return true;
}

[[nodiscard]] static bool parse_size(const char **input, uint64_t *size, struct error *err) {
    const char *start = skip_characters(*input, SPACES);
    double bytes = parse_quantity(input, byte_units);
    int token_length = (int)(*input - start + (long)strcspn(*input, SEPARATORS));
    if (isnan(bytes) || (**input && !strchr(SEPARATORS, **input) && strncmp(*input, "..", 2) != 0))
        return error_set(err, "'%.*s' is not a size; write, for example, 64M, 4e6 or 4K..1G",
                         token_length, start);
    if (bytes < 1 || bytes > (double)SIZE_LIMIT)
        return error_set(err, "'%.*s' is not between 1 byte and 1 TiB", token_length, start);
    if (fabs(bytes - round(bytes)) > 1e-3)
        return error_set(err, "'%.*s' is not a whole number of bytes", token_length, start);
    *size = (uint64_t)round(bytes);
    return true;
}

/* Detects a thousands separator (1,048,576 or 1 024K) or a decimal comma (1,5G). */
static bool has_ambiguous_separator(const char *input) {
    regex_t pattern;
    regcomp(&pattern,
            "(^|[ ;]|\\.\\.)[0-9]{1,3}(,[0-9]{3})+($|[ ,;.kmgt])|(,|[0-9] )0[0-9]|"
            "(^|[ ;]|\\.\\.)[0-9]{1,2},(5|25|75) *[kmgt]",
            REG_EXTENDED | REG_ICASE | REG_NOSUB);
    bool found = regexec(&pattern, input, 0, nullptr, 0) == 0;
    regfree(&pattern);
    return found;
}

[[nodiscard]] static bool parse_size_list(const char *input, uint64_t *sizes, size_t *count,
                                          struct error *err) {
    if (!*skip_characters(input, SEPARATORS))
        return error_set(err, "no size is given");
    if (has_ambiguous_separator(input))
        return error_set(
            err,
            "'%s' could be one size or several; write 1024K or 1.5G, or give each size its unit",
            input);
    while (*(input = skip_characters(input, SEPARATORS))) {
        uint64_t first = 0, last = 0;
        if (!parse_size(&input, &first, err))
            return false;
        last = first;
        if (strncmp(skip_characters(input, SPACES), "..", 2) == 0) {
            input = skip_characters(input, SPACES) + 2;
            if (!parse_size(&input, &last, err))
                return false;
        }
        if (last < first)
            return error_set(err, "the range %s..%s is descending",
                             string_format_bytes(first).string, string_format_bytes(last).string);
        for (; first < last; first *= 2)
            if (!add_size(sizes, count, first, err))
                return false;
        if (!add_size(sizes, count, last, err))
            return false;
    }
    return true;
}

bool values_parse_sizes(const char *input, struct request *request, struct error *err) {
    return parse_size_list(input, request->sizes, &request->size_count, err);
}

bool values_parse_chunk_sizes(const char *input, struct request *request, struct error *err) {
    constexpr uint64_t alignment = 16;
    constexpr uint64_t max_size = 16 * MIB;
    if (!parse_size_list(input, request->chunk_sizes, &request->chunk_size_count, err))
        return false;
    for (size_t i = 0; i < request->chunk_size_count; i++)
        if (request->chunk_sizes[i] % alignment || request->chunk_sizes[i] > max_size)
            return error_set(err, "%s is not a multiple of %s up to %s",
                             string_format_bytes(request->chunk_sizes[i]).string,
                             string_format_bytes(alignment).string,
                             string_format_bytes(max_size).string);
    return true;
}

/* Because of its duration, the soak matches only a pattern that contains its name. */
static bool pattern_matches_mode(const char *pattern, const struct mode *mode) {
    if (mode->flags & MODE_SOAK && !strcasestr(pattern, mode->name))
        return false;
    return strcasecmp(pattern, "all") == 0 ||
           (strcasecmp(pattern, "health") == 0 && plan_is_health_mode(mode)) ||
           (strcasecmp(pattern, "quick") == 0 && mode->flags & MODE_QUICK) ||
           fnmatch(pattern, mode->name, FNM_CASEFOLD) == 0;
}

[[nodiscard]] static bool add_modes(const char *token, int length, struct request *request,
                                    struct error *err) {
    bool is_exclusion = *token == '^';
    char *pattern = string_format("%.*s", length - is_exclusion, token + is_exclusion);
    for (char *c = pattern; (c = strchr(c, '-'));)
        *c = '_';
    bool found = false;
    for (size_t i = 0; i < mode_count; i++)
        if (pattern_matches_mode(pattern, &modes[i])) {
            request->modes[i] = !is_exclusion;
            found = true;
        }
    free(pattern);
    return found ||
           error_set(err, "no mode matches '%.*s'; `bwsurvey modes` lists them", length, token);
}

bool values_parse_modes(const char *input, struct request *request, struct error *err) {
    if (!*skip_characters(input, SEPARATORS))
        return error_set(err, "no mode is given");
    for (size_t length; *(input = skip_characters(input, SEPARATORS)); input += length) {
        length = strcspn(input, SEPARATORS);
        if (!add_modes(input, (int)length, request, err))
            return false;
    }
    return memchr(request->modes, true, sizeof request->modes) ||
           error_set(err, "no mode is left; ^ removes from the modes before it, as in all,^numa_*");
}

bool values_parse_profile(const char *input, enum profile *profile, struct error *err) {
    const char *start = skip_characters(input, SPACES);
    for (enum profile candidate = 0; candidate < PROFILE_COUNT; candidate++) {
        size_t length = strlen(profile_names[candidate]);
        if (strncasecmp(start, profile_names[candidate], length) == 0 &&
            !*skip_characters(start + length, SPACES)) {
            *profile = candidate;
            return true;
        }
    }
    struct string_table names = {};
    for (enum profile candidate = 0; candidate < PROFILE_COUNT; candidate++)
        string_table_add(&names, profile_names[candidate]);
    char *list = string_table_join(&names, ", ", SIZE_MAX);
    error_set(err, "'%s' is not a profile; choose one of %s", input, list);
    free(list);
    string_table_free(&names);
    return false;
}

bool values_parse_count(const char *input, unsigned max_count, unsigned *count, struct error *err) {
    double value = parse_single_quantity(input, no_units);
    if (!(value >= 1 && value <= max_count && value == floor(value)))
        return error_set(err, "'%s' is not a whole number from 1 to %u", input, max_count);
    *count = (unsigned)value;
    return true;
}

bool values_parse_timeout(const char *input, double *seconds, struct error *err) {
    *seconds = parse_single_quantity(input, time_units);
    return (*seconds >= 0.1 && *seconds <= TIMEOUT_MAX) ||
           error_set(err, "'%s' is not a time from 0.1 to %d seconds", input, TIMEOUT_MAX);
}

/* Parses [DAYS-]HOURS:MINUTES:SECONDS; returns NaN otherwise. Two fields would be ambiguous. */
static double parse_clock_time(const char *input) {
    unsigned days = 0, hours = 0, minutes = 0, seconds = 0;
    int end = 0;
    sscanf(input, " %4u-%n", &days, &end);
    days *= end > 0;
    input += end;
    end = 0;
    sscanf(input, " %4u:%2u:%2u %n", &hours, &minutes, &seconds, &end);
    return end && !input[end] ? ((days * 24.0 + hours) * 60 + minutes) * 60 + seconds : NAN;
}

/* Every term of a compound duration needs a unit: "1h30" would otherwise mean 3630 s. */
static double parse_compound_duration(const char *input) {
    double sum = parse_quantity(&input, time_units);
    while (!isnan(sum) && *skip_characters(input, SPACES)) {
        bool after_unit = isalpha((unsigned char)input[-1]);
        sum += parse_quantity(&input, time_units);
        sum = after_unit && isalpha((unsigned char)input[-1]) ? sum : NAN;
    }
    return sum;
}

bool values_parse_duration(const char *input, double *seconds, struct error *err) {
    *seconds = strchr(input, ':') ? parse_clock_time(input) : parse_compound_duration(input);
    if (isnan(*seconds))
        return error_set(
            err, "'%s' is not a valid duration; write, for example, 90s, 10min, 1h30m or 01:30:00",
            input);
    return (*seconds >= 1 && *seconds <= DURATION_MAX) ||
           error_set(err, "'%s' is not between 1 second and 7 days", input);
}
