/* The verdict as JSON; see docs/output.md. */
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "print/findings.h"
#include "print/json.h"
#include "verdict/verdict.h"

static void write_string_or_null(struct json *json, const char *key, const char *value) {
    json_write_string(json, key, *value ? value : nullptr);
}

static void write_finding(struct json *json, const struct finding *finding) {
    json_open(json, nullptr, '{');
    write_string_or_null(json, "node", finding->node);
    write_string_or_null(json, "gpu", finding->gpu);
    json_write_number(json, "index", finding->index);
    write_string_or_null(json, "pci", finding->pci);
    write_string_or_null(json, "serial", finding->serial);
    write_string_or_null(json, "peer", finding->peer);
    write_string_or_null(json, "nic", finding->nic);
    write_string_or_null(json, "direction", finding->direction);
    json_write_string(json, "severity", finding->severity == SEVERITY_FAIL ? "fail" : "warn");
    json_write_string(json, "cause", finding->cause);
    write_string_or_null(json, "action", finding->action_name);
    write_string_or_null(json, "accepted", finding->accepted);
    json_open(json, "modes", '[');
    char *modes = string_format("%s", finding->modes), *state = nullptr;
    for (char *mode = strtok_r(modes, ",", &state); mode; mode = strtok_r(nullptr, ",", &state))
        json_write_string(json, nullptr, mode);
    free(modes);
    json_close(json, ']');
    json_write_number(json, "size", finding->size);
    json_write_number(json, "measured", finding->measured);
    json_write_number(json, "expected", finding->expected);
    write_string_or_null(json, "unit", finding->unit);
    write_string_or_null(json, "basis", finding->basis);
    json_write_string(json, "evidence", finding->evidence);
    json_write_string(json, "advice", finding->advice);
    json_close(json, '}');
}

void print_findings_json(FILE *out, const struct survey *survey) {
    struct json json = {.out = out};
    json_open(&json, nullptr, '{');
    json_write_bool(&json, "passed", verdict_has_passed(survey));
    json_write_bool(&json, "complete", survey->complete);
    json_write_bool(&json, "simulated", survey->simulated);
    write_string_or_null(&json, "not_surveyed", survey_get_attribute(survey, "not_surveyed"));
    write_string_or_null(&json, "created", survey_get_attribute(survey, "created"));
    write_string_or_null(&json, "label", survey_get_attribute(survey, "label"));
    json_write_bool(&json, "strict", *survey_get_attribute(survey, "strict"));
    struct string_table passed_nodes = print_list_passed_nodes(survey);
    json_open(&json, "passed_nodes", '[');
    for (size_t i = 0; i < passed_nodes.count; i++)
        json_write_string(&json, nullptr, passed_nodes.strings[i]);
    json_close(&json, ']');
    string_table_free(&passed_nodes);
    json_open(&json, "not_judged", '[');
    for (size_t i = 0; i < survey->coverage_gap_count; i++) {
        json_open(&json, nullptr, '{');
        json_write_string(&json, "part", survey->coverage_gaps[i].component);
        json_write_string(&json, "reason", survey->coverage_gaps[i].reason);
        json_write_number(&json, "gpus", (double)survey->coverage_gaps[i].gpus);
        json_close(&json, '}');
    }
    json_close(&json, ']');
    json_open(&json, "findings", '[');
    for (size_t i = 0; i < survey->finding_count; i++)
        write_finding(&json, &survey->findings[i]);
    json_close(&json, ']');
    json_close(&json, '}');
    fputc('\n', out);
}
