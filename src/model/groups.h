/* The definition of which GPUs are of the same type. */
#pragma once

#include "base/string_util.h"
#include "model/survey.h"

/* Each GPU's nominal host link, such as "PCIe 5 x16"; empty if unknown. A GPU whose link is hidden
 * gets the one on which GPUs of its type agree. The caller frees the array, which has an entry for
 * each GPU. */
struct short_string *groups_describe_host_links(const struct survey *survey);

/* Sets the survey's `peer_groups` and each record's `peer_group`. GPUs are in one group if they
 * agree in model, MIG profile, CPU model, host link and the number of GPUs on their node. */
void groups_assign(struct survey *survey);
