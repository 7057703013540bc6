#include "base/hostlist.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/lines.h"
#include "base/order.h"
#include "base/string_util.h"

constexpr size_t NAME_BYTES_MAX = 256;
constexpr int DIGITS_MAX = 9;
constexpr int RANGE_LENGTH_MAX = 16384;
constexpr size_t EXPANDED_COUNT_MAX = 100000;
constexpr size_t LIST_BYTES_MAX = 32 * MIB;

struct host_name {
    const char *name;
    int prefix_length, digit_count; /* `digit_count` is 0 if the name has no numeric suffix */
    long number;
};

static struct host_name parse_host_name(const char *name) {
    int length = (int)strlen(name), prefix_length = length;
    while (prefix_length && isdigit((unsigned char)name[prefix_length - 1]))
        prefix_length--;
    if (!prefix_length || length - prefix_length > DIGITS_MAX)
        prefix_length = length;
    return (struct host_name){name, prefix_length, length - prefix_length,
                              strtol(name + prefix_length, nullptr, 10)};
}

static int compare_prefixes(const struct host_name *a, const struct host_name *b) {
    int min_length = a->prefix_length < b->prefix_length ? a->prefix_length : b->prefix_length;
    ORDER_BY(strncmp(a->name, b->name, (size_t)min_length), 0);
    ORDER_BY(a->prefix_length, b->prefix_length);
    ORDER_BY(a->digit_count > 0, b->digit_count > 0);
    return 0;
}

static int compare_host_names(const void *first, const void *second) {
    const struct host_name *a = first, *b = second;
    ORDER_BY(compare_prefixes(a, b), 0);
    ORDER_BY(a->digit_count, b->digit_count);
    ORDER_BY(a->number, b->number);
    return 0;
}

/* Slurm pads every number of a range to the width of its first. */
static bool extends_range(const struct host_name *first, const struct host_name *next) {
    bool is_padded = next->name[next->prefix_length] == '0';
    return next->number == next[-1].number + 1 && next - first < RANGE_LENGTH_MAX &&
           (next->digit_count == first->digit_count || !is_padded);
}

static char *write_ranges(char *out, const struct host_name *names, size_t count) {
    if (count == 1)
        return stpcpy(out, names->name);
    out = stpcpy(mempcpy(out, names->name, (size_t)names->prefix_length), "[");
    for (size_t first = 0, last = 0; first < count; first = ++last) {
        while (last + 1 < count && extends_range(&names[first], &names[last + 1]))
            last++;
        out = stpcpy(out, names[first].name + names->prefix_length);
        if (last > first)
            out = stpcpy(stpcpy(out, "-"), names[last].name + names->prefix_length);
        out = stpcpy(out, last + 1 < count ? "," : "]");
    }
    return out;
}

char *hostlist_compress(const struct string_table *nodes) {
    struct host_name *names = alloc_zeroed(nodes->count, sizeof *names);
    size_t capacity = 1;
    for (size_t i = 0; i < nodes->count; i++) {
        names[i] = parse_host_name(nodes->strings[i]);
        capacity += strlen(nodes->strings[i]) + 3;
    }
    qsort(names, nodes->count, sizeof *names, compare_host_names);
    char *list = alloc_zeroed(capacity, 1), *out = list;
    for (size_t first = 0, end = 0; first < nodes->count; first = end) {
        while (end < nodes->count && compare_prefixes(&names[first], &names[end]) == 0)
            end++;
        out = write_ranges(stpcpy(out, first ? "," : ""), names + first, end - first);
    }
    free(names);
    return list;
}

bool hostlist_name_is_plain(const char *name) {
    for (const char *c = name; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr(c == name ? "_" : "_.-", *c))
            return false;
    return *name && strlen(name) < NAME_BYTES_MAX;
}

static bool parse_node_names(char *line, void *nodes, struct error *err) {
    static const char separators[] = " \v\f,;\"'";
    char *state = nullptr;
    for (char *name = strtok_r(line, separators, &state); name;
         name = strtok_r(nullptr, separators, &state)) {
        if (strchr(name, '['))
            return error_set(err, "'%.80s' starts a range; expand it with scontrol show hostnames",
                             name);
        if (!hostlist_name_is_plain(name))
            return error_set(err, "'%.80s' is not a node name", name);
        string_table_add(nodes, name);
    }
    return true;
}

bool hostlist_read(const char *path, struct string_table *nodes, struct error *err) {
    return lines_read(path, LIST_BYTES_MAX, parse_node_names, nodes, err) &&
           (nodes->count || error_set(err, "%s: it names no node", path));
}

/* Parses ranges such as "1-4,07]", and sets `*is_in_range` if one contains `number`. Returns the
 * position after the ']', or null on a syntax error. */
static const char *parse_ranges(const char *cursor, long number, bool *is_in_range) {
    for (char *end; isdigit((unsigned char)*cursor); cursor = end + 1) {
        long first = strtol(cursor, &end, 10), last = first;
        if (*end == '-' && isdigit((unsigned char)end[1]))
            last = strtol(end + 1, &end, 10);
        *is_in_range |= first <= number && number <= last;
        if (last < first || *end != ',')
            return last >= first && *end == ']' ? end + 1 : nullptr;
    }
    return nullptr;
}

/* Returns the length of the first pattern of `list`, or 0 if it is malformed. */
static size_t get_pattern_length(const char *list) {
    const char *cursor = list;
    for (bool has_glob = false, is_in_range = false; cursor && *cursor && *cursor != ',';) {
        has_glob |= *cursor == '*' || *cursor == '?';
        if (*cursor == '[')
            cursor = has_glob ? nullptr : parse_ranges(cursor + 1, 0, &is_in_range);
        else
            cursor =
                isalnum((unsigned char)*cursor) || strchr("_.-*?", *cursor) ? cursor + 1 : nullptr;
    }
    return cursor ? (size_t)(cursor - list) : 0;
}

static void expand_pattern(const char *pattern, struct string_table *nodes) {
    const char *bracket = strchr(pattern, '[');
    if (!bracket) {
        string_table_add(nodes, pattern);
        return;
    }
    for (char *end = (char *)bracket; *end != ']';) {
        const char *start = end + 1;
        long number = strtol(start, &end, 10), last = number;
        int width = (int)(end - start);
        if (*end == '-')
            last = strtol(end + 1, &end, 10);
        for (; number <= last && nodes->count < EXPANDED_COUNT_MAX; number++) {
            char *expanded = string_format("%.*s%0*ld%s", (int)(bracket - pattern), pattern, width,
                                           number, strchr(end, ']') + 1);
            expand_pattern(expanded, nodes);
            free(expanded);
        }
    }
}

void hostlist_expand(const char *list, struct string_table *nodes) {
    for (size_t length; (length = get_pattern_length(list));
         list += length + (list[length] == ',')) {
        char *pattern = string_format("%.*s", (int)length, list);
        expand_pattern(pattern, nodes);
        free(pattern);
    }
}

bool hostlist_is_valid(const char *list) {
    for (size_t length; (length = get_pattern_length(list)); list += length + 1)
        if (!list[length])
            return true;
    return false;
}

static bool pattern_matches(const char *pattern, const char *name) {
    for (const char *bracket; (bracket = strchr(pattern, '['));) {
        size_t prefix_length = (size_t)(bracket - pattern);
        if (strncasecmp(pattern, name, prefix_length) != 0 ||
            !isdigit((unsigned char)name[prefix_length]))
            return false;
        bool is_in_range = false;
        pattern = parse_ranges(bracket + 1, strtol(name + prefix_length, (char **)&name, 10),
                               &is_in_range);
        if (!is_in_range || !pattern)
            return false;
    }
    return fnmatch(pattern, name, FNM_CASEFOLD) == 0;
}

bool hostlist_matches(const char *list, const char *name) {
    char *patterns = string_format("%s,", list),
         *short_name = string_format("%.*s", (int)strcspn(name, "."), name);
    bool found = false;
    size_t length = 0;
    for (char *pattern = patterns; !found && (length = get_pattern_length(pattern));
         pattern += length + 1) {
        pattern[length] = '\0';
        if (!strchr(name, '.'))
            pattern[strcspn(pattern, ".")] = '\0';
        found = pattern_matches(pattern, name) || pattern_matches(pattern, short_name);
    }
    free(patterns);
    free(short_name);
    return found;
}
