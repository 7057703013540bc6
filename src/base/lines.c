#include "base/lines.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/string_util.h"

static char *trim_line(char *line) {
    /* No-break space, byte order mark, zero-width space and tab all become spaces. */
    static const char *const blank_sequences[] = {"\xc2\xa0", "\xef\xbb\xbf", "\xe2\x80\x8b", "\t"};
    line[strcspn(line, "#")] = '\0';
    for (size_t i = 0; i < COUNT_OF(blank_sequences); i++)
        for (char *match = line; (match = strstr(match, blank_sequences[i]));)
            memset(match, ' ', strlen(blank_sequences[i]));
    for (size_t end = strlen(line); end && isspace((unsigned char)line[end - 1]);)
        line[--end] = '\0';
    return line + strspn(line, " \v\f");
}

static bool parse_lines(char *content, line_parser *parse_line, void *context, size_t *line_number,
                        struct error *err) {
    for (char *end; *content; content = end) {
        end = content + strcspn(content, "\r\n");
        size_t terminator_length = strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0';
        *end = '\0';
        end += terminator_length;
        ++*line_number;
        char *line = trim_line(content);
        if (*line && !parse_line(line, context, err))
            return false;
    }
    return true;
}

bool lines_read(const char *path, size_t max_bytes, line_parser *parse_line, void *context,
                struct error *err) {
    FILE *file = fopen(path, "re");
    if (!file)
        return error_set(err, "%s: %s", path, strerror(errno));
    char *content = alloc_zeroed(max_bytes + 2, 1);
    size_t length = fread(content, 1, max_bytes + 1, file), line_number = 0;
    bool succeeded = false;
    if (ferror(file))
        error_set(err, "%s: %s", path, strerror(errno));
    else if (length > max_bytes)
        error_set(err, "%s: longer than the limit of %s", path,
                  string_format_bytes(max_bytes).string);
    else if (strlen(content) < length)
        error_set(err, "%s: binary or UTF-16; save it as UTF-8 text", path);
    else
        succeeded = parse_lines(content, parse_line, context, &line_number, err) ||
                    error_set(err, "%s, line %zu: %s", path, line_number, err->message);
    fclose(file);
    free(content);
    return succeeded;
}
