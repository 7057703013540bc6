/* Turns a failed write to standard output into an exit status. */
#include "cli/output.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"

int output_finish(int status) {
    bool is_flushed = fflush(stdout) == 0;
    if (is_flushed && !ferror(stdout))
        return status;
    struct error err;
    /* The errno of an earlier failed write may have been overwritten. */
    error_set(&err, "cannot write to standard output: %s",
              is_flushed ? "the output is incomplete" : strerror(errno));
    clearerr(stdout);
    return error_print(&err);
}
