/* Reads arrays from an HDF5 file that may be foreign or damaged. Nothing outside the file is ever
 * opened, and nothing is allocated beyond a budget. Errors name the dataset, not the file. */
#pragma once

#include "file/h5.h"

struct h5_reader {
    hid_t file;
    hid_t rounding, exact; /* transfer lists; `exact` fails if a conversion changes a value */
    double budget;         /* bytes that may still be allocated */
};

/* An open group and the names in it. */
struct h5_group {
    struct h5_reader *reader;
    hid_t id;
    char *path; /* ends in a slash */
    string_vector names;
};

struct h5_shape {
    int rank;
    hsize_t lengths[H5_RANK_MAX];
};

[[nodiscard]] bool h5_reader_open(struct h5_reader *reader, const char *path, double budget,
                                  struct error *err);
void h5_reader_close(struct h5_reader *reader);

/* Subtracts `bytes`, which the dataset `name` declares, from the budget. Fails if it is exceeded.
 */
[[nodiscard]] bool h5_group_reserve(const struct h5_group *group, const char *name, double bytes,
                                    struct error *err);

/* Close a group even if opening it failed. */
[[nodiscard]] bool h5_group_open_root(struct h5_group *group, struct h5_reader *reader,
                                      struct error *err);
[[nodiscard]] bool h5_group_open(struct h5_group *group, const struct h5_group *parent,
                                 const char *name, struct error *err);
void h5_group_close(struct h5_group *group);
bool h5_group_has(const struct h5_group *group, const char *name);

/* An open dataset. */
struct h5_dataset {
    const struct h5_group *group;
    const char *name;
    hid_t id;
    struct h5_shape shape;
};

/* Any of `expected`'s lengths may be ANY_LENGTH. Leaves nothing open if it fails. */
#define ANY_LENGTH ((hsize_t) - 1)
[[nodiscard]] bool h5_dataset_open(struct h5_dataset *dataset, const struct h5_group *group,
                                   const char *name, struct h5_shape expected, struct error *err);
void h5_dataset_close(struct h5_dataset *dataset);

/* Converts numbers of any type to the native `type`; to an integer type, only without loss. */
[[nodiscard]] bool h5_dataset_read(const struct h5_dataset *dataset, hid_t type, void *values,
                                   struct error *err);

/* Checks the dataset `name` against `*shape`, and replaces each ANY_LENGTH with its length. */
[[nodiscard]] bool h5_group_read_shape(const struct h5_group *group, const char *name,
                                       struct h5_shape *shape, struct error *err);

/* Opens, reads and closes the dataset `name`. */
[[nodiscard]] bool h5_group_read(const struct h5_group *group, const char *name,
                                 struct h5_shape shape, hid_t type, void *values,
                                 struct error *err);

/* Reads `length` (or ANY_LENGTH) strings of any string type, at most `max_count`, sanitized and
 * trimmed. Free `strings` even on failure. */
[[nodiscard]] bool h5_group_read_strings(const struct h5_group *group, const char *name,
                                         hsize_t length, size_t max_count, string_vector *strings,
                                         struct error *err);
/* As h5_group_read_strings, for one or two dimensions. The second has a known length. */
[[nodiscard]] bool h5_group_read_string_table(const struct h5_group *group, const char *name,
                                              struct h5_shape shape, size_t max_count,
                                              string_vector *strings, struct error *err);

/* Sets `*text` to an attribute's single string or number, which the caller frees, or to nullptr if
 * it holds anything else. */
[[nodiscard]] bool h5_group_read_attribute(const struct h5_group *group, const char *name,
                                           char **text, struct error *err);

/* Lists the names of a group's attributes, at most `max_count`. Free `names` even on failure. */
[[nodiscard]] bool h5_group_list_attributes(const struct h5_group *group, size_t max_count,
                                            string_vector *names, struct error *err);
