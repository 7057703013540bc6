/* Parses the command line and runs the command that it names. */
#include <fcntl.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/help.h"
#include "cli/output.h"
#include "cli/provenance.h"
#include "file/sandbox.h"
#include "mpi/launcher.h"
#include "mpi/mpi_transport.h"

/* After `>&-`, the next file or socket opened would become standard output. A read-only descriptor
 * is put there instead, so that writes still fail. */
static void fill_closed_descriptors(void) {
    int descriptor = open("/dev/null", O_RDONLY);
    while (descriptor >= 0 && descriptor <= STDERR_FILENO)
        descriptor = dup(descriptor);
    close(descriptor);
}

static void print_info(const struct options *options) {
    char mpi[MPI_VERSION_LENGTH_MAX];
    if (options->version) {
        puts("bwsurvey " BWSURVEY_VERSION);
    } else if (options->help) {
        help_print(stdout, options->command);
    } else if (options->list_options) {
        help_print_option_names(stdout, options->command);
    } else {
        mpi_transport_get_version(mpi, sizeof mpi);
        puts(mpi);
    }
}

static int run_command(const struct options *options) {
    switch (options->command) {
    case COMMAND_RUN:
        launcher_correct_environment();
        return command_run(options);
    case COMMAND_ESTIMATE:
        return command_estimate(options);
    case COMMAND_SHOW:
        return sandbox_run_command(command_show, options);
    case COMMAND_CHECK:
        return sandbox_run_command(command_check, options);
    case COMMAND_MERGE:
        return sandbox_run_command(command_merge, options);
    case COMMAND_RECHECK:
        return sandbox_run_command(command_recheck, options);
    case COMMAND_PROMOTE:
        return sandbox_run_command(command_promote, options);
    case COMMAND_REFERENCE:
        return command_reference(options);
    default:
        return command_modes(options);
    }
}

int main(int argc, char **argv) {
    struct options options;
    struct error err;
    fill_closed_descriptors();
    /* All ranks of a run detect the same usage error; only rank 0 reports it. */
    bool parsed = options_parse(argc, argv, &options, &err);
    bool is_reporting_rank = launcher_read_environment().rank == 0 ||
                             (options.command != COMMAND_RUN && options.command != COMMAND_NONE);
    int status = EXIT_PASSED;
    if (!parsed && is_reporting_rank)
        status = error_print(&err);
    else if (options_is_info_request(&options) && is_reporting_rank)
        print_info(&options);
    else if (parsed && !options_is_info_request(&options))
        status = run_command(&options);
    options_free(&options);
    return output_finish(status);
}
