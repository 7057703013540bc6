/* The language of a rules file:
 *
 *     floor NODES MODES RATE
 *     accept NODES CAUSES
 *     require NODES FIELD VALUE */
#pragma once

#include "base/error.h"
#include "base/string_table.h"
#include "verdict/causes.h"
#include "verdict/specification.h"

struct site_rule {
    char *nodes;       /* a host list with globs */
    char *modes;       /* of a floor: comma-separated names or globs; else nullptr */
    double floor;      /* GB/s */
    cause_mask causes; /* that it accepts */
    struct spec_requirement *requirement; /* owned; nullptr unless it is a `require` rule */
};

/* Replaces `lines` with the file's rules. The error names the first invalid line. */
[[nodiscard]] bool site_rules_read(const char *path, struct string_table *lines, struct error *err);

/* Parses one line. Free the rule even if this fails. */
[[nodiscard]] bool site_rule_parse(const char *line, struct site_rule *rule, struct error *err);

/* Leaves a rule that has no effect. */
void site_rule_free(struct site_rule *rule);

/* Returns whether a floor's list of modes matches `name`. */
bool site_rule_has_mode(const struct site_rule *rule, const char *name);
