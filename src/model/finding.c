/* The fields of a finding, by index. */
#include "model/finding.h"

#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"

const char *const action_names[ACTION_COUNT] = {"", "drain", "survey_again"};

const char *const finding_string_names[FINDING_STRING_COUNT] = {
    "finding_node",   "finding_gpu",    "finding_peer",     "finding_cause",  "finding_modes",
    "finding_unit",   "finding_basis",  "finding_evidence", "finding_advice", "finding_pci",
    "finding_serial", "finding_action", "finding_accepted", "finding_nic",    "finding_direction"};
const char *const finding_number_names[FINDING_NUMBER_COUNT] = {
    "finding_measured", "finding_expected", "finding_size", "finding_index"};

char **finding_get_string(struct finding *finding, size_t index) {
    char **strings[FINDING_STRING_COUNT] = {
        &finding->node,     &finding->gpu,  &finding->peer,     &finding->cause,
        &finding->modes,    &finding->unit, &finding->basis,    &finding->evidence,
        &finding->advice,   &finding->pci,  &finding->serial,   &finding->action_name,
        &finding->accepted, &finding->nic,  &finding->direction};
    return strings[index];
}

double *finding_get_number(struct finding *finding, size_t index) {
    double *numbers[FINDING_NUMBER_COUNT] = {&finding->measured, &finding->expected, &finding->size,
                                             &finding->index};
    return numbers[index];
}

struct finding finding_new(enum severity severity) {
    struct finding finding = {.severity = severity};
    for (size_t i = 0; i < FINDING_STRING_COUNT; i++)
        *finding_get_string(&finding, i) = alloc_zeroed(1, 1);
    for (size_t i = 0; i < FINDING_NUMBER_COUNT; i++)
        *finding_get_number(&finding, i) = NAN;
    return finding;
}

struct finding finding_copy(const struct finding *finding) {
    struct finding copy = *finding;
    for (size_t i = 0; i < FINDING_STRING_COUNT; i++)
        *finding_get_string(&copy, i) = string_format("%s", *finding_get_string(&copy, i));
    return copy;
}

void finding_free(struct finding *finding) {
    for (size_t i = 0; i < FINDING_STRING_COUNT; i++)
        free(*finding_get_string(finding, i));
}
