/* The error convention: a function that can fail is [[nodiscard]], returns false or null, and
 * writes the cause and any remedy to its last parameter, a `struct error`. */
#pragma once

struct error {
    char message[512];
};

/* The exit statuses of every subcommand. */
enum exit_status : int { EXIT_PASSED = 0, EXIT_FINDINGS = 1, EXIT_ERROR = 2 };

/* Formats the message as printf() does; an argument may be the previous `err->message`. Always
 * returns false, so that a function can end with `return error_set(err, ...)`. */
[[gnu::format(printf, 2, 3)]] bool error_set(struct error *err, const char *format, ...);

/* Prints the message on standard error and returns EXIT_ERROR. */
int error_print(const struct error *err);
