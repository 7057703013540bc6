/* Writes an evaluated synthetic fleet to a file, as input for other benchmarks and for tests. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/fleet.h"
#include "file/file.h"
#include "model/summary.h"
#include "verdict/verdict.h"

static struct fabric_spec fabric = {.hashed = true, .has_topology = true};

/* Applies one NAME[=VALUE] argument to `spec`. Returns false if NAME is unknown. */
[[nodiscard]] static bool parse_argument(struct fleet_spec *spec, char *argument) {
    const char *name = strsep(&argument, "=");
    double number = argument ? strtod(argument, nullptr) : 1;
    if (strcmp(name, "seed") == 0)
        spec->seed = (uint64_t)number;
    else if (strcmp(name, "run") == 0)
        spec->run = (uint64_t)number;
    else if (strcmp(name, "first_node") == 0)
        spec->first_node = (size_t)number;
    else if (strcmp(name, "faulty") == 0)
        spec->fault_ratio = number;
    else if (strcmp(name, "depth") == 0)
        spec->loss_ratio = number;
    else if (strcmp(name, "type") == 0)
        spec->type = argument;
    else if (strcmp(name, "quick") == 0)
        spec->quick = true;
    else if (strcmp(name, "network") == 0)
        spec->fabric = &fabric;
    else
        return false;
    return true;
}

int main(int argc, char **argv) {
    struct fleet_spec spec = {.fault_ratio = 0.01};
    bool is_valid = argc >= 3 && (spec.gpu_count = strtoul(argv[2], nullptr, 10));
    for (int i = 3; is_valid && i < argc; i++)
        is_valid = parse_argument(&spec, argv[i]);
    if (!is_valid) {
        fputs(
            "usage: bench_fleet FILE GPUS [seed=N] [run=N] [first_node=N] [faulty=RATIO]\n"
            "                   [depth=RATIO] [type=v100|a100|h100|l40s|gh200] [quick] [network]\n",
            stderr);
        return EXIT_ERROR;
    }
    fabric.seed = spec.seed;
    fabric.run = spec.run;
    fabric.slow_ratio = spec.fault_ratio;
    struct fleet fleet = fleet_make(&spec);
    survey_summarize(fleet.survey);
    verdict_update_survey(fleet.survey, nullptr);
    struct error error;
    int status = survey_write(fleet.survey, argv[1], true, &error) ? 0 : error_print(&error);
    fleet_free(&fleet);
    return status;
}
