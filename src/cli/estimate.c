/* `bwsurvey estimate`. */
#include "run/estimate.h"

#include <math.h>

#include "cli/commands.h"
#include "cli/run.h"

int command_estimate(const struct options *options) {
    struct error err;
    struct job_shape shape = options->shape;
    struct survey *baseline = nullptr;
    struct string_table rules = {0};
    bool is_valid =
        run_load_inputs(options, (size_t)shape.nodes * shape.node_gpus, &baseline, &rules, &err);
    string_table_free(&rules);
    survey_free(baseline);
    if (!is_valid)
        return error_print(&err);
    struct estimate estimate = estimate_run(&options->request, shape);
    printf("run_seconds %.0f\nlimit_seconds %.0f\n", ceil(estimate.run), ceil(estimate.limit));
    return EXIT_PASSED;
}
