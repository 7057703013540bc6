/* A verdict as it is printed and stored: findings, and the components that were not evaluated. */
#pragma once

#include <stdint.h>

#include "base/vector.h"

enum severity : uint8_t { SEVERITY_NONE, SEVERITY_WARN, SEVERITY_FAIL };

/* The action that a failure requires of the operator. */
enum action : uint8_t {
    ACTION_NONE,
    ACTION_DRAIN,        /* the node's hardware is faulty */
    ACTION_SURVEY_AGAIN, /* the job failed, or the evidence does not isolate the node */
    ACTION_COUNT
};
extern const char *const action_names[ACTION_COUNT];

/* What a survey requires, besides the finding's mode and size, to reproduce the fault. */
struct recheck_requirements {
    bool needs_network, needs_health_counters;
    bool needs_other_nodes;    /* or a baseline */
    uint64_t fault_size_bytes; /* of a fault in the first mode, if above that mode's default */
    bool needs_other_gpus;     /* of the same type, on this node or another */
};

/* Owns its strings, none of which is nullptr. */
struct finding {
    char *node; /* empty if it is not attributed to a node */
    char *gpu;  /* UUID; empty if unknown, or if it applies to a node */
    char *pci, *serial;
    double index;          /* nvidia-smi's number of the GPU, or NaN */
    char *peer;            /* the other endpoint of a faulty link, or empty */
    char *nic, *direction; /* between nodes: its names; "send", "receive" or "both". Or empty */
    enum severity severity;
    enum action action; /* of a failure that names a node; else ACTION_NONE */
    struct recheck_requirements recheck;
    char *cause, *action_name;
    char *accepted;                  /* the site's rule that made a failure a warning, or empty */
    char *modes;                     /* comma-separated, the worst first */
    double size, measured, expected; /* of the worst measurement */
    char *unit;
    char *basis;    /* of `expected`: "peers", "physics", "baseline", "rule", "itself" or "" */
    char *evidence; /* what was measured, what was expected and why */
    char *advice;   /* the recommended next step */
};
typedef VECTOR(struct finding) finding_vector;

/* A finding's strings and numbers by index, with their datasets' names. Files of version 0.1.0 lack
 * the last ones. */
enum { FINDING_STRING_COUNT = 15, FINDING_NUMBER_COUNT = 4 };
extern const char *const finding_string_names[FINDING_STRING_COUNT];
extern const char *const finding_number_names[FINDING_NUMBER_COUNT];
char **finding_get_string(struct finding *finding, size_t index);
double *finding_get_number(struct finding *finding, size_t index);

/* Returns a finding with empty strings and NaN numbers. */
struct finding finding_new(enum severity severity);
struct finding finding_copy(const struct finding *finding);
void finding_free(struct finding *finding);

/* A component that some GPUs passed only because nothing evaluated it. Owns its strings. */
struct coverage_gap {
    char *component, *reason;
    size_t gpus; /* 0 if the gap is not one of particular GPUs */
};
typedef VECTOR(struct coverage_gap) coverage_gap_vector;
