/* How many cores this process may use. */
#include "cpu/workers.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CGROUP_ROOT "/sys/fs/cgroup"

enum { MAX_PATH = 4096, MAX_LINE = 64 };

static long lower(long a, long b)
{
    return a < b ? a : b;
}

static long schedulable_cores(void)
{
#ifdef CPU_COUNT
    cpu_set_t mask;
    if (sched_getaffinity(0, sizeof mask, &mask) == 0)
        return CPU_COUNT(&mask);
#endif
    return sysconf(_SC_NPROCESSORS_ONLN);
}

/* Number `position` on the first line of a group's file, or 0. */
static long read_number(const char *mount, const char *group, const char *name, int position)
{
    char path[2 * MAX_PATH];
    snprintf(path, sizeof path, "%s%s/%s", mount, group, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    char line[MAX_LINE];
    char *next = fgets(line, sizeof line, file);
    fclose(file);
    long number = 0;
    for (int i = 0; next && i <= position; i++)
        number = strtol(next, &next, 10);
    return number;
}

/* A group without a limit has the quota "max" or -1. */
static long cores_of_quota(long quota, long period)
{
    return quota > 0 && period > 0 ? (quota - 1) / period + 1 : LONG_MAX;
}

static long version_1_quota(const char *group)
{
    return cores_of_quota(read_number(CGROUP_ROOT "/cpu", group, "cpu.cfs_quota_us", 0),
                          read_number(CGROUP_ROOT "/cpu", group, "cpu.cfs_period_us", 0));
}

static long version_2_quota(const char *group)
{
    return cores_of_quota(read_number(CGROUP_ROOT, group, "cpu.max", 0),
                          read_number(CGROUP_ROOT, group, "cpu.max", 1));
}

/* Ancestors limit a group too, and a container sees its own group as the root. */
static long inherited_quota(char *group, long (*quota_of)(const char *group))
{
    long cores = quota_of(group);
    for (char *slash; (slash = strrchr(group, '/'));) {
        *slash = '\0';
        cores = lower(cores, quota_of(group));
    }
    return cores;
}

/* Each line is "id:controllers:group". Version 2 lists no controllers. */
static long quota_cores(void)
{
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file)
        return LONG_MAX;
    long cores = LONG_MAX;
    for (char line[MAX_PATH]; fgets(line, sizeof line, file);) {
        line[strcspn(line, "\n")] = '\0';
        char *controllers = strchr(line, ':');
        char *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group)
            continue;
        *group++ = '\0';
        if (*controllers == '\0')
            cores = lower(cores, inherited_quota(group, version_2_quota));
        for (const char *name; (name = strsep(&controllers, ","));)
            if (strcmp(name, "cpu") == 0)
                cores = lower(cores, inherited_quota(group, version_1_quota));
    }
    fclose(file);
    return cores;
}

int32_t voxen_usable_cores(void)
{
    const long cores = lower(schedulable_cores(), quota_cores());
    return cores < 1 ? 1 : (int32_t)cores;
}
