/* Parses and validates the lines of a rules file. */
#include "verdict/site_rule_parser.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/hostlist.h"
#include "base/lines.h"
#include "base/string_util.h"
#include "model/modes.h"

enum { MAX_RULES = 1000, MAX_RULES_BYTES = MIB };

/* "a, b" is one token. */
static char *remove_list_spaces(const char *line) {
    char *copy = string_format("%s", line), *out = copy;
    for (const char *in = line; *in;) {
        size_t spaces = strspn(in, " ");
        if (!spaces || (in[spaces] != ',' && out > copy && out[-1] != ','))
            *out++ = *in;
        in += spaces ? spaces : 1;
    }
    *out = '\0';
    return copy;
}

bool site_rule_has_mode(const struct site_rule *rule, const char *name) {
    char *list = string_format("%s", rule->modes), *token_state = nullptr,
         *glob = strtok_r(list, ",", &token_state);
    while (glob && fnmatch(glob, name, FNM_CASEFOLD) != 0)
        glob = strtok_r(nullptr, ",", &token_state);
    bool found = glob;
    free(list);
    return found;
}

static bool validate_modes(char *list, struct error *err) {
    char *token_state = nullptr;
    for (char *glob = strtok_r(list, ",", &token_state); glob;
         glob = strtok_r(nullptr, ",", &token_state)) {
        size_t i = 0;
        while (i < mode_count &&
               (modes[i].flags & MODE_LATENCY || fnmatch(glob, modes[i].name, FNM_CASEFOLD) != 0))
            i++;
        if (i == mode_count)
            return error_set(
                err, "'%.80s' matches no mode that measures bandwidth; `bwsurvey modes` lists them",
                glob);
    }
    return true;
}

static bool parse_rate(const char *input, double *rate, struct error *err) {
    static const struct {
        const char *name;
        double gigabytes;
    } units[] = {{"", 1},           {"GB/s", 1},          {"MB/s", 1e-3},      {"TB/s", 1e3},
                 {"Gbit/s", 0.125}, {"GiB/s", GIB / 1e9}, {"MiB/s", MIB / 1e9}};
    char *unit = nullptr;
    double number = strtod(input, &unit);
    if (*unit == ',')
        return error_set(err, "the rate '%.40s' is ambiguous; write it like 1200 or 12.5", input);
    unit += strspn(unit, " ");
    if (!strcmp(unit, "Gb/s") || !strcasecmp(unit, "Gbps"))
        return error_set(err, "'%s' may mean bits or bytes; write GB/s or Gbit/s", unit);
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (!strcasecmp(unit, units[i].name))
            *rate = number * units[i].gigabytes;
    return (*rate > 0 && *rate < 1e6) ||
           error_set(err, "'%.40s' is not a rate; write a positive number, such as 48 or 48 GB/s",
                     input);
}

static bool parse_causes(char *list, cause_mask *accepted, struct error *err) {
    char *token_state = nullptr;
    for (char *name = strtok_r(list, ", ", &token_state); name;
         name = strtok_r(nullptr, ", ", &token_state)) {
        enum cause cause = cause_find(name);
        if (!cause)
            return error_set(
                err, "'%.80s' is not a cause; a finding prints its cause after fail or warn", name);
        if (cause == CAUSE_UNMEASURED)
            return error_set(err, "what was not measured cannot be accepted");
        *accepted |= (cause_mask)1 << cause;
    }
    return *accepted || error_set(err, "expected accept NODES CAUSES");
}

static bool parse_requirement(char *tokens, struct site_rule *rule, struct error *err) {
    char *value = nullptr, *field = strtok_r(tokens, " ", &value);
    if (!field || !*value)
        return error_set(err, "expected require NODES FIELD VALUE");
    rule->requirement = alloc_zeroed(1, sizeof *rule->requirement);
    return specification_parse(field, value, rule->requirement, err);
}

static bool parse_tokens(char *tokens, struct site_rule *rule, struct error *err) {
    char *token_state = nullptr, *keyword = strtok_r(tokens, " ", &token_state),
         *nodes = strtok_r(nullptr, " ", &token_state);
    bool floor = keyword && !strcasecmp(keyword, "floor");
    bool require = keyword && !strcasecmp(keyword, "require");
    if (!keyword || !nodes || (!floor && !require && strcasecmp(keyword, "accept") != 0))
        return error_set(
            err,
            "expected floor NODES MODES RATE, accept NODES CAUSES, or require NODES FIELD VALUE");
    if (!hostlist_is_valid(nodes))
        return error_set(err, "'%.80s' is not a list of nodes, such as gpu[01-04],fat* or *",
                         nodes);
    rule->nodes = string_format("%s", nodes);
    if (require)
        return parse_requirement(token_state, rule, err);
    if (!floor)
        return parse_causes(token_state, &rule->causes, err);
    char *globs = strtok_r(nullptr, " ", &token_state);
    if (!globs || !*token_state)
        return error_set(err, "expected floor NODES MODES RATE");
    rule->modes = string_format("%s", globs);
    return validate_modes(globs, err) && parse_rate(token_state, &rule->floor, err);
}

bool site_rule_parse(const char *line, struct site_rule *rule, struct error *err) {
    char *tokens = remove_list_spaces(line);
    *rule = (struct site_rule){};
    bool parsed = parse_tokens(tokens, rule, err);
    free(tokens);
    return parsed;
}

void site_rule_free(struct site_rule *rule) {
    free(rule->nodes);
    free(rule->modes);
    free(rule->requirement);
    *rule = (struct site_rule){};
}

static bool add_rule_line(char *line, void *context, struct error *err) {
    struct string_table *lines = context;
    struct site_rule rule;
    bool parsed = site_rule_parse(line, &rule, err);
    site_rule_free(&rule);
    char *tokens = remove_list_spaces(line);
    string_table_add_owned(lines, tokens);
    return parsed && (lines->count <= MAX_RULES ||
                      error_set(err, "more than the limit of %d rules", MAX_RULES));
}

bool site_rules_read(const char *path, struct string_table *lines, struct error *err) {
    string_table_free(lines);
    return lines_read(path, MAX_RULES_BYTES, add_rule_line, lines, err);
}
