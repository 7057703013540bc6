#include "gpu/system.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"

static const char *root_directory = "";

void system_set_root(const char *directory) {
    root_directory = directory;
}

static char *prepend_root(const char *path) {
    return string_format("%s%s", root_directory, path);
}

static int open_file(const char *path, int flags) {
    char *full_path = prepend_root(path);
    int descriptor = open(full_path, O_RDONLY | O_CLOEXEC | flags);
    free(full_path);
    return descriptor;
}

size_t system_read_file(const char *path, size_t offset, void *bytes, size_t size) {
    int descriptor = open_file(path, 0);
    if (descriptor < 0)
        return 0;
    ssize_t count = pread(descriptor, bytes, size, (off_t)offset);
    close(descriptor);
    return count > 0 ? (size_t)count : 0;
}

char *system_resolve_path(const char *path) {
    char *full_path = prepend_root(path), *canonical = realpath(full_path, nullptr);
    size_t root_length = strlen(root_directory);
    if (canonical && strncmp(canonical, root_directory, root_length) == 0)
        memmove(canonical, canonical + root_length, strlen(canonical) - root_length + 1);
    free(full_path);
    return canonical;
}

char *system_list_directory(const char *directory) {
    struct dirent **entries = nullptr;
    char *names = nullptr, *full_path = prepend_root(directory);
    size_t length = 0;
    int count = scandir(full_path, &entries, nullptr, alphasort);
    FILE *out = count < 0 ? nullptr : open_memstream(&names, &length);
    for (int i = 0; i < count; i++) {
        if (out && entries[i]->d_name[0] != '.')
            fprintf(out, "%s\n", entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    free(full_path);
    if (out)
        fclose(out);
    return names;
}

bool system_read_kernel_message(char *message, size_t capacity) {
    static bool is_initialized;
    static int descriptor;
    if (!is_initialized) {
        descriptor = open_file("/dev/kmsg", O_NONBLOCK);
        if (descriptor >= 0)
            lseek(descriptor, 0, SEEK_END);
        is_initialized = true;
    }
    if (descriptor < 0)
        return false;
    /* Each read returns one record. EPIPE means that the ring buffer overwrote unread ones. */
    ssize_t length = 0;
    do
        length = read(descriptor, message, capacity - 1);
    while (length < 0 && errno == EPIPE);
    message[length > 0 ? length : 0] = '\0';
    return length > 0;
}
