/* Typed reads of sysfs attributes and directories. */
#pragma once

#include "base/string_table.h"
#include "base/string_util.h"

constexpr int PCI_VENDOR_AMAZON = 0x1d0f;

/* The first line of `directory`/`name`; empty if `directory` is nullptr or the file is missing. */
struct short_string sysfs_read_string(const char *directory, const char *name);

/* The decimal or hexadecimal number at the start of that line, or NaN if there is none. */
double sysfs_read_number(const char *directory, const char *name);

/* The sorted entries of `directory`/`name`; empty if it is missing. The caller frees the table. */
struct string_table sysfs_list_entries(const char *directory, const char *name);

/* Whether `name` has the form of a PCI address, such as "0000:3b:00.0". */
bool sysfs_is_pci_address(const char *name);
