/* A pool of threads that belongs to one context and survives fork(). */
#ifndef VOXEN_CPU_WORKERS_H
#define VOXEN_CPU_WORKERS_H

#include <stdint.h>

typedef struct voxen_workers {
    int32_t threads;         /* The caller's included. */
    struct voxen_crew *crew; /* The others, started on first use. */
} voxen_workers;

/* No two tasks run at the same time with the same `worker`. */
typedef void voxen_task(const void *job, int64_t task, int32_t worker);

/* Workers are numbered below this. */
static inline int32_t voxen_workers_for(const voxen_workers *pool, int64_t tasks)
{
    return tasks < pool->threads ? (int32_t)tasks : pool->threads;
}

/* Runs tasks 0 to `tasks` - 1, each once, and waits for them. If the system refuses threads, those
 * that exist do the work. */
void voxen_workers_run(voxen_workers *pool, voxen_task *run, const void *job, int64_t tasks);

void voxen_workers_stop(voxen_workers *pool);

/* The cores that the affinity mask and the cgroup's quota leave to this process; at least 1. */
int32_t voxen_usable_cores(void);

#endif
