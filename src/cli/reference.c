/* `bwsurvey reference`: writes the documentation that is generated from the program's tables. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/string_util.h"
#include "cli/commands.h"
#include "cli/help.h"
#include "verdict/rules.h"
#include "verdict/specification.h"

static void print_modes(FILE *out) {
    fputs("A mode is one way of moving data; [modes.md](../modes.md) explains them. *Quick* marks "
          "the modes\nof the quick profile. *Limited* marks those whose rate the hardware alone "
          "sets, so that a low rate\ncan fail a component. *Size* is the largest default size.\n\n"
          "| Mode | Family | Quick | Limited | Size | What is timed |\n|---|---|---|---|---|---|\n",
          out);
    for (const struct mode *mode = modes; mode < modes + mode_count; mode++)
        fprintf(out, "| `%s` | %s | %s | %s | %s | %s |\n", mode->name, mode_get_family(mode),
                mode->flags & MODE_QUICK ? "yes" : "", mode->flags & MODE_LIMITED ? "yes" : "",
                string_format_bytes(mode_get_full_size(mode)).string, mode->summary);
}

static void print_causes(FILE *out) {
    static const char *const actions[ACTION_COUNT] = {
        [ACTION_NONE] = "none", [ACTION_DRAIN] = "drain", [ACTION_SURVEY_AGAIN] = "survey again"};
    fputs(
        "Every finding has one of these causes. *Action* is what a failure of a node usually asks "
        "for;\nthe finding itself says which applies.\n\n"
        "| Cause | Meaning | Action | What to try |\n|---|---|---|---|\n",
        out);
    for (enum cause cause = CAUSE_NONE + 1; cause < CAUSE_COUNT; cause++) {
        const struct cause_info *info = &cause_catalogue[cause];
        fprintf(out, "| `%s` | %s | %s | %s |\n", info->name, info->meaning, actions[info->action],
                info->advice);
    }
}

static void print_threshold_table(FILE *out) {
    fputs("| Metric | Cause | Warns | Fails | Fails with evidence | Warns against the peak | Fails "
          "against the peak |\n|---|---|---|---|---|---|---|\n",
          out);
    for (const struct rule *rule = rule_table + 1; rule < rule_table + METRIC_COUNT; rule++) {
        const float ratios[] = {rule->warn_ratio, rule->fail_ratio, rule->evidence_ratio,
                                rule->limit_ratios.warn, rule->limit_ratios.fail};
        fprintf(out, "| %s | `%s` |", rule->name, cause_catalogue[rule->cause].name);
        for (size_t i = 0; i < COUNT_OF(ratios); i++)
            if (ratios[i] > 0)
                fprintf(out, " %.3g |", ratios[i]);
            else
                fputs(" |", out);
        fputc('\n', out);
    }
}

static void print_rules(FILE *out) {
    static const char *const comparisons[] = {[SPEC_GLOB] = "text with globs",
                                              [SPEC_BOOLEAN] = "yes or no",
                                              [SPEC_EQUAL] = "exactly this number",
                                              [SPEC_MINIMUM] = "at least this number"};
    fputs("## Thresholds\n\nA result warns or fails when it is under these ratios. The first three "
          "are ratios of the reference:\nthe cohort, the baseline or the GPU's own start. The last "
          "two are ratios of the theoretical peak.\nAn empty entry never applies. Noise can widen "
          "a margin; see [verdict.md](../verdict.md).\n\n",
          out);
    print_threshold_table(out);
    fputs("\n## Fields of `require`\n\nSee [acceptance.md](../acceptance.md). *Uniform* marks the "
          "fields in which a difference within a node\ntype gives a `mismatch` warning.\n\n"
          "| Field | Meaning | Value | Unit | Uniform |\n|---|---|---|---|---|\n",
          out);
    for (auto field = spec_fields; field < spec_fields + SPEC_FIELD_COUNT; field++)
        fprintf(out, "| `%s` | %s | %s | %s | %s |\n", field->name, field->meaning,
                comparisons[field->comparison], field->unit, field->is_uniform ? "yes" : "");
}

static const struct {
    const char *file_name, *title;
    void (*print_body)(FILE *out);
} markdown_pages[] = {
    {"options.md", "Commands and options", help_print_markdown},
    {"modes.md", "Modes", print_modes},
    {"causes.md", "Causes", print_causes},
    {"rules.md", "Rules", print_rules},
};

[[nodiscard]] static FILE *open_page(const char *directory, const char *file_name,
                                     struct error *err) {
    char *path = string_format("%s/%s", directory, file_name);
    FILE *out = fopen(path, "we");
    if (!out)
        error_set(err, "cannot write %s: %s", path, strerror(errno));
    free(path);
    return out;
}

[[nodiscard]] static bool close_page(FILE *out, const char *directory, struct error *err) {
    bool had_error = ferror(out);
    return (fclose(out) == 0 && !had_error) ||
           error_set(err, "cannot write in %s: %s", directory, strerror(errno));
}

[[nodiscard]] static bool write_man_pages(const char *directory, struct error *err) {
    for (enum command command = 0; command <= COMMAND_NONE; command++) {
        char *file_name = command == COMMAND_NONE
                              ? string_format("bwsurvey.1")
                              : string_format("bwsurvey-%s.1", options_commands[command].name);
        FILE *out = open_page(directory, file_name, err);
        free(file_name);
        if (out)
            help_print_man_page(out, command);
        if (!out || !close_page(out, directory, err))
            return false;
    }
    return true;
}

[[nodiscard]] static bool write_completion(const char *directory, struct error *err) {
    FILE *out = open_page(directory, "bwsurvey", err);
    if (out)
        help_print_completion(out);
    return out && close_page(out, directory, err);
}

[[nodiscard]] static bool write_markdown_pages(const char *directory, struct error *err) {
    for (size_t i = 0; i < COUNT_OF(markdown_pages); i++) {
        FILE *out = open_page(directory, markdown_pages[i].file_name, err);
        if (!out)
            return false;
        fprintf(out,
                "<!-- Generated by `bwsurvey reference markdown docs/reference`. Do not edit. -->\n"
                "# %s\n\n",
                markdown_pages[i].title);
        markdown_pages[i].print_body(out);
        if (!close_page(out, directory, err))
            return false;
    }
    return true;
}

int command_reference(const struct options *options) {
    static const struct {
        const char *name;
        bool (*write_files)(const char *directory, struct error *err);
    } formats[] = {{"man", write_man_pages},
                   {"completion", write_completion},
                   {"markdown", write_markdown_pages}};
    const char *format = options->files[0], *directory = options->files[1];
    struct error err;
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (strcasecmp(format, formats[i].name) != 0)
            continue;
        bool has_directory = mkdir(directory, 0777) == 0 || errno == EEXIST ||
                             error_set(&err, "cannot create %s: %s", directory, strerror(errno));
        return has_directory && formats[i].write_files(directory, &err) ? EXIT_PASSED
                                                                        : error_print(&err);
    }
    error_set(&err, "unknown format '%s'; choose man, completion or markdown", format);
    return error_print(&err);
}
