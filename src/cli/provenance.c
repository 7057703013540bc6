/* Records how, when and with which versions a survey was made. */
#include "cli/provenance.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "mpi/mpi_transport.h"

struct provenance provenance_start(const struct options *options) {
    struct provenance provenance = {
        .options = options, .created = time(nullptr), .start = clock_get_monotonic()};
    mpi_transport_get_version(provenance.mpi_version, sizeof provenance.mpi_version);
    return provenance;
}

/* Returns the command line, quoted so that a shell parses it back into the same arguments. */
static char *quote_command(char **arguments) {
    static const char shell_safe[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,/:@";
    char *command_line = nullptr;
    size_t length = 0;
    FILE *out = open_memstream(&command_line, &length);
    for (; *arguments; arguments++) {
        const char *quote = **arguments && !(*arguments)[strspn(*arguments, shell_safe)] ? "" : "'";
        fputs(quote, out);
        for (const char *c = *arguments; *c; c++)
            *c == '\'' ? fputs("'\\''", out) : fputc(*c, out);
        fprintf(out, "%s%s", quote, arguments[1] ? " " : "");
    }
    fclose(out);
    return command_line;
}

static void set_optional_attribute(struct survey *survey, const char *name, const char *value) {
    if (value)
        survey_set_attribute(survey, name, value);
}

static void set_owned_attribute(struct survey *survey, const char *name, char *value) {
    survey_set_attribute(survey, name, value);
    free(value);
}

void provenance_annotate(struct survey *survey, const void *provenance) {
    const struct provenance *source = provenance;
    const struct options *options = source->options;
    char created[32];
    strftime(created, sizeof created, "%FT%TZ", gmtime_r(&source->created, &(struct tm){0}));
    set_optional_attribute(survey, "created", created);
    for (size_t i = 0; i < source->rules.count; i++)
        string_table_add(&survey->rules, source->rules.strings[i]);
    set_owned_attribute(survey, "command", quote_command(options->argv));
    set_optional_attribute(survey, "label", options->label);
    set_optional_attribute(survey, "profile", profile_names[options->request.profile]);
    set_owned_attribute(survey, "passes", string_format("%u", options->request.passes));
    set_owned_attribute(survey, "duration",
                        string_format("%.2f", clock_get_monotonic() - source->start));
    set_optional_attribute(survey, "bwsurvey_version", BWSURVEY_VERSION);
    set_owned_attribute(survey, "cuda_version",
                        gpu_is_simulated ? string_format("simulated")
                                         : string_format("%d.%d", gpu_toolkit_version / 1000,
                                                         gpu_toolkit_version % 1000 / 10));
    set_optional_attribute(survey, "mpi_version", source->mpi_version);
    set_optional_attribute(survey, "slurm_job_id", getenv("SLURM_JOB_ID"));
    set_optional_attribute(survey, "not_surveyed", options->not_surveyed);
    set_optional_attribute(survey, "strict", options->strict ? "yes" : nullptr);
    set_optional_attribute(survey, "baseline", options->baseline);
}
