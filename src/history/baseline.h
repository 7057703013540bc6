/* Matches a survey's GPUs with those of a baseline, and stores the baseline's evidence. */
#pragma once

#include "model/survey.h"

enum match_kind : uint8_t { MATCH_NONE, MATCH_UUID, MATCH_SLOT };

struct gpu_match {
    enum match_kind kind;  /* MATCH_NONE also if the two GPUs' results are not comparable */
    size_t baseline_index; /* valid unless `kind` is MATCH_NONE */
    size_t replaced_index; /* the baseline's GPU that it replaced, or SIZE_MAX */
    bool is_identified;    /* a `missing` record whose GPU the baseline names, in `lost` */
};

struct lost_gpu {
    size_t baseline_index;
    size_t node_index; /* in the survey; SIZE_MAX if the whole node is absent */
    /* The job saw only a subset of the node's GPUs, and the driver lists fewer than the baseline
     * has. A GPU is missing, but not necessarily this one. */
    bool is_ambiguous;
};

struct baseline_match {
    struct gpu_match *gpus; /* [the survey's GPU] */
    VECTOR(struct lost_gpu) lost;
    bool is_partial; /* the survey covers under half of the baseline's nodes */
};

/* Both surveys must have their nodes indexed. Free the result with history_free_match. */
struct baseline_match history_match_baseline(const struct survey *survey,
                                             const struct survey *baseline);
void history_free_match(struct baseline_match *match);

/* Stores in `survey->baseline` a copy of what the verdict needs of `baseline`, which must be
 * summarized: the matched nodes, the absent nodes that are reported and a sample of each node type,
 * with five order statistics in place of each batch's samples. The copy is summarized.
 * A baseline that is already stored keeps the measurements that `baseline` lacks. */
void history_attach_baseline(struct survey *survey, const struct survey *baseline);
