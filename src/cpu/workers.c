/* The caller takes tasks too, and waits only for helpers that have joined in: on a busy machine, a
 * helper that wakes late delays nothing. */
#include "cpu/workers.h"

#include <fenv.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* A network's primitives follow each other faster than a sleeping thread wakes. */
enum { SPIN_NANOSECONDS = 50000 };

typedef struct batch {
    voxen_task *run;
    const void *job;
    int64_t tasks;
    atomic_int_fast64_t next_task;
    int32_t seats;      /* How many more helpers may join. */
    fenv_t environment; /* The caller's rounding and denormal modes, which decide the bits. */
} batch;

typedef struct voxen_crew {
    pid_t process;
    pthread_mutex_t lock; /* Guards what follows. The atomics are also polled without it. */
    pthread_cond_t posted;
    pthread_cond_t finished;
    batch *open;
    bool stopping;
    atomic_uint news; /* Counts the changes that helpers must look at. */
    atomic_uint busy; /* Helpers inside the batch. */
    int32_t size;
    pthread_t helpers[];
} voxen_crew;

static int64_t nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* Polls for a short while until `*value == mark` is as `equal` says. */
static void spin_until(atomic_uint *value, unsigned mark, bool equal)
{
    const int64_t deadline = nanoseconds() + SPIN_NANOSECONDS;
    while ((atomic_load(value) == mark) != equal && nanoseconds() < deadline)
        continue;
}

static void take_tasks(batch *work, int32_t worker)
{
    for (int64_t task; (task = atomic_fetch_add(&work->next_task, 1)) < work->tasks;)
        work->run(work->job, task, worker);
}

/* Called with the lock held. */
static void join_batch(voxen_crew *crew)
{
    batch *work = crew->open;
    const int32_t worker = work->seats--;
    crew->busy++;
    pthread_mutex_unlock(&crew->lock);
    fesetenv(&work->environment);
    take_tasks(work, worker);
    pthread_mutex_lock(&crew->lock);
    if (--crew->busy == 0)
        pthread_cond_signal(&crew->finished);
}

static void *help(void *argument)
{
    voxen_crew *crew = argument;
    pthread_mutex_lock(&crew->lock);
    while (!crew->stopping) {
        const unsigned seen = crew->news;
        if (crew->open && crew->open->seats > 0)
            join_batch(crew);
        pthread_mutex_unlock(&crew->lock);
        spin_until(&crew->news, seen, false);
        pthread_mutex_lock(&crew->lock);
        while (crew->news == seen)
            pthread_cond_wait(&crew->posted, &crew->lock);
    }
    pthread_mutex_unlock(&crew->lock);
    return NULL;
}

/* A forked child has none of the helpers, and the lock may be held for ever. */
static void forget_inherited_crew(voxen_workers *pool)
{
    if (pool->crew && pool->crew->process != getpid()) {
        free(pool->crew);
        pool->crew = NULL;
    }
}

static voxen_crew *create_crew(int32_t capacity)
{
    voxen_crew *crew = calloc(1, sizeof *crew + (size_t)capacity * sizeof(pthread_t));
    if (!crew)
        return NULL;
    crew->process = getpid();
    pthread_mutex_init(&crew->lock, NULL);
    pthread_cond_init(&crew->posted, NULL);
    pthread_cond_init(&crew->finished, NULL);
    return crew;
}

/* Helpers block every signal, so that the application's own threads receive them. */
static void start_helpers(voxen_crew *crew, int32_t size)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    while (crew->size < size && pthread_create(&crew->helpers[crew->size], NULL, help, crew) == 0)
        crew->size++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* Null if there is no memory for one. */
static voxen_crew *require_crew(voxen_workers *pool, int32_t size)
{
    forget_inherited_crew(pool);
    if (!pool->crew)
        pool->crew = create_crew(pool->threads - 1);
    if (pool->crew && pool->crew->size < size)
        start_helpers(pool->crew, size);
    return pool->crew;
}

void voxen_workers_run(voxen_workers *pool, voxen_task *run, const void *job, int64_t tasks)
{
    batch work = {.run = run, .job = job, .tasks = tasks};
    work.seats = voxen_workers_for(pool, tasks) - 1;
    voxen_crew *crew = work.seats > 0 ? require_crew(pool, work.seats) : NULL;
    if (!crew) {
        take_tasks(&work, 0);
        return;
    }
    fegetenv(&work.environment);
    pthread_mutex_lock(&crew->lock);
    crew->open = &work;
    crew->news++;
    pthread_mutex_unlock(&crew->lock);
    pthread_cond_broadcast(&crew->posted);

    take_tasks(&work, 0);

    spin_until(&crew->busy, 0, true);
    pthread_mutex_lock(&crew->lock);
    crew->open = NULL;
    while (crew->busy > 0)
        pthread_cond_wait(&crew->finished, &crew->lock);
    pthread_mutex_unlock(&crew->lock);
}

void voxen_workers_stop(voxen_workers *pool)
{
    forget_inherited_crew(pool);
    voxen_crew *crew = pool->crew;
    if (!crew)
        return;
    pthread_mutex_lock(&crew->lock);
    crew->stopping = true;
    crew->news++;
    pthread_mutex_unlock(&crew->lock);
    pthread_cond_broadcast(&crew->posted);
    for (int32_t i = 0; i < crew->size; i++)
        pthread_join(crew->helpers[i], NULL);
    pthread_cond_destroy(&crew->finished);
    pthread_cond_destroy(&crew->posted);
    pthread_mutex_destroy(&crew->lock);
    free(crew);
    pool->crew = NULL;
}
