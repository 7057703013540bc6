/* libhdf5 can crash, loop or allocate without bound on a damaged file, so files are read in a child
 * process with limits on memory and CPU time. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct options;

struct sandbox {
    pid_t child;
    struct sandbox_report *report;
};

/* Like fork(). Call it before any thread starts. */
[[nodiscard]] pid_t sandbox_fork(struct sandbox *sandbox, struct error *err);

/* Exits the child, with an error for sandbox_wait or with nullptr. */
[[noreturn]] void sandbox_exit(const struct error *err);

/* Waits for the child. False if it had an error or was killed; the message names the file. */
[[nodiscard]] bool sandbox_wait(struct sandbox *sandbox, int *status, struct error *err);

/* Runs a subcommand in a sandboxed child, and turns a crash or an exceeded limit into a message and
 * EXIT_ERROR. It returns in both processes, so the caller should only clean up and exit. */
int sandbox_run_command(int (*command)(const struct options *), const struct options *options);
