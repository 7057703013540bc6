/* Distributes files among reader processes, and receives their surveys in order. */
#include "file/parallel_read.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "file/file.h"
#include "file/sandbox.h"
#include "file/serialize.h"
#include "model/summary.h"

/* A pipe buffers one node's survey, so that its reader can continue with the next file. */
constexpr int PIPE_BYTES = 1 << 20;
constexpr size_t READERS_MAX = 16;

struct reader {
    struct sandbox sandbox;
    FILE *stream; /* nullptr unless the process is running */
};

/* Reader k reads files k, k + reader_count and so on, so they arrive in order. */
struct readers {
    const char *const *paths;
    size_t count, next, reader_count;
    struct reader items[READERS_MAX];
};

static size_t choose_reader_count(size_t file_count) {
    cpu_set_t cpus;
    size_t reader_count =
        sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? (size_t)CPU_COUNT(&cpus) : READERS_MAX;
    reader_count = reader_count < READERS_MAX ? reader_count : READERS_MAX;
    return reader_count < file_count ? reader_count : file_count;
}

[[noreturn]] static void read_assigned_files(const struct readers *readers, size_t first,
                                             FILE *stream) {
    struct error err;
    for (size_t i = first; i < readers->count; i += readers->reader_count) {
        struct survey *survey = survey_read_with_log(readers->paths[i], &err);
        if (!survey || !survey_send(stream, survey))
            sandbox_exit(survey ? nullptr : &err);
        survey_free(survey);
    }
    sandbox_exit(nullptr);
}

static bool start_reader(struct readers *readers, size_t index, struct error *err) {
    struct reader *reader = &readers->items[index];
    int pipe_fds[2];
    if (pipe2(pipe_fds, O_CLOEXEC) != 0)
        return error_set(err, "cannot start a reader process: %s", strerror(errno));
    fcntl(pipe_fds[1], F_SETPIPE_SZ, PIPE_BYTES);
    pid_t child = sandbox_fork(&reader->sandbox, err);
    if (child == 0)
        read_assigned_files(readers, index, fdopen(pipe_fds[1], "w"));
    close(pipe_fds[1]);
    if (child < 0)
        close(pipe_fds[0]);
    else
        reader->stream = fdopen(pipe_fds[0], "r");
    return child > 0;
}

struct readers *readers_start(const char *const *paths, size_t count, struct error *err) {
    struct readers *readers = alloc_zeroed(1, sizeof *readers);
    *readers = (struct readers){
        .paths = paths, .count = count, .reader_count = choose_reader_count(count)};
    for (size_t i = 0; i < readers->reader_count; i++)
        if (!start_reader(readers, i, err)) {
            readers_stop(readers);
            return nullptr;
        }
    return readers;
}

/* A reader whose stream has ended is already exiting, and keeps its exit status. */
static bool stop_reader(struct reader *reader, struct error *err) {
    kill(reader->sandbox.child, SIGKILL);
    if (reader->stream)
        fclose(reader->stream);
    reader->stream = nullptr;
    return sandbox_wait(&reader->sandbox, &(int){}, err);
}

struct survey *readers_next(struct readers *readers, struct error *err) {
    size_t file = readers->next++;
    struct reader *reader = &readers->items[file % readers->reader_count];
    struct survey *survey = survey_receive(reader->stream);
    if (!survey && stop_reader(reader, err))
        error_set(err, "%s: the process that read it ended early", readers->paths[file]);
    return survey;
}

void readers_stop(struct readers *readers) {
    for (size_t i = 0; readers && i < readers->reader_count; i++)
        if (readers->items[i].stream)
            (void)stop_reader(&readers->items[i], &(struct error){});
    free(readers);
}

struct survey *readers_read_file(const char *path, struct error *err) {
    struct readers *readers = readers_start(&path, 1, err);
    struct survey *survey = readers ? readers_next(readers, err) : nullptr;
    readers_stop(readers);
    if (survey)
        survey_summarize(survey);
    return survey;
}
