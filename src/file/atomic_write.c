/* Writes a temporary file in the destination's directory, syncs it and renames it. */
#include "file/atomic_write.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"

static bool set_write_error(const char *path, struct error *err) {
    if (errno == EEXIST)
        return error_set(err, "%s already exists; name another file, or replace it with --force",
                         path);
    return error_set(err, "cannot write %s: %s", path, strerror(errno));
}

static bool check_target(const char *path, bool replace, struct error *err) {
    struct stat status;
    if (!*path)
        return error_set(err, "the name of the output file is empty");
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return error_set(err, "cannot write %s: it is %s", path,
                         S_ISDIR(status.st_mode) ? "a directory" : "not a regular file");
    if (lstat(path, &status) != 0)
        return errno == ENOENT || set_write_error(path, err);
    errno = EEXIST;
    return replace || set_write_error(path, err);
}

static char *make_sibling_path(const char *path, const char *name) {
    const char *slash = strrchr(path, '/');
    return string_format("%.*s%s", slash ? (int)(slash - path + 1) : 0, path, name);
}

/* The name is random, as jobs on several nodes share a directory. mkstemp would ignore the umask.
 */
static char *make_temporary_path(const char *path) {
    uint64_t suffix = 0;
    if (getrandom(&suffix, sizeof suffix, GRND_NONBLOCK) < 0)
        suffix = (uint64_t)getpid();
    char name[64];
    snprintf(name, sizeof name, ".bwsurvey-%016" PRIx64 ".tmp", suffix);
    return make_sibling_path(path, name);
}

static bool write_all(int fd, const char *bytes, size_t size) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
        errno = EFBIG; /* A write above RLIMIT_FSIZE would terminate the process with SIGXFSZ. */
        return false;
    }
    for (size_t offset = 0; offset < size;) {
        ssize_t written = write(fd, bytes + offset, size - offset);
        if (written < 0 && errno != EINTR)
            return false;
        offset += written > 0 ? (size_t)written : 0;
    }
    return true;
}

/* Network file systems report a full disk as late as fsync or close. */
static bool write_new_file(const char *path, const void *bytes, size_t size, bool sync) {
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return false;
    bool is_written = write_all(fd, bytes, size) && (!sync || fsync(fd) == 0 || errno == EINVAL);
    int saved_errno = errno;
    bool is_closed = close(fd) == 0;
    if (!is_written)
        errno = saved_errno;
    return is_written && is_closed;
}

/* link refuses an existing name atomically, also on NFS. A file system without hard links gets the
 * name claimed by an empty file instead. */
static bool rename_exclusively(const char *temporary_path, const char *path) {
    if (link(temporary_path, path) == 0)
        return true;
    if (errno == EEXIST || !write_new_file(path, "", 0, false))
        return false;
    if (rename(temporary_path, path) == 0)
        return true;
    int saved_errno = errno;
    unlink(path);
    errno = saved_errno;
    return false;
}

/* Makes the rename durable across a power failure. The file is complete even if this fails. */
static void sync_directory(const char *path) {
    char *directory = make_sibling_path(path, ".");
    int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0) {
        fsync(fd);
        close(fd);
    }
    free(directory);
}

bool atomic_write_file(const char *path, const void *bytes, size_t size, bool replace,
                       struct error *err) {
    if (!check_target(path, replace, err))
        return false;
    char *temporary_path = make_temporary_path(path);
    bool is_written =
        write_new_file(temporary_path, bytes, size, true) &&
        (replace ? rename(temporary_path, path) == 0 : rename_exclusively(temporary_path, path));
    if (!is_written)
        set_write_error(path, err);
    unlink(temporary_path);
    free(temporary_path);
    if (is_written)
        sync_directory(path);
    return is_written;
}

bool atomic_write_check_path(const char *path, bool replace, struct error *err) {
    /* An empty file can be created even on a full disk. */
    static const char block[4096];
    if (!check_target(path, replace, err))
        return false;
    char *temporary_path = make_temporary_path(path);
    bool is_writable =
        write_new_file(temporary_path, block, sizeof block, false) || set_write_error(path, err);
    unlink(temporary_path);
    free(temporary_path);
    return is_writable;
}
