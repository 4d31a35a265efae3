/* The workers take turns: each makes every n-th batch, and waits until that one has been used. */
#include "feeder.h"

#include "scenes.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

typedef struct worker {
    feeder *feed;
    pthread_t thread;
    sem_t made, used;
    int64_t step;
    batch result;
    bool ok;
    voxen_error error;
} worker;

struct feeder {
    const dataset *set;
    const recipe *plan;
    atomic_bool stopping;
    int threads, started, turn;
    worker workers[];
};

static void wait_for(sem_t *event)
{
    while (sem_wait(event) != 0) /* A signal arrived. */
        continue;
}

static void *work(void *argument)
{
    worker *self = argument;
    feeder *feed = self->feed;
    for (; self->step < feed->plan->steps && !feed->stopping; self->step += feed->threads) {
        self->ok = batch_make(&self->result, feed->set, feed->plan, self->step, &self->error);
        sem_post(&self->made);
        wait_for(&self->used);
    }
    return NULL;
}

cli_status feeder_start(feeder **out, const dataset *set, const recipe *plan, int64_t first_step,
                        int threads)
{
    feeder *feed = *out = calloc(1, sizeof *feed + (size_t)threads * sizeof(worker));
    if (!feed)
        return cli_no_memory();
    feed->set = set;
    feed->plan = plan;
    feed->threads = threads;
    for (; feed->started < threads; feed->started++) {
        worker *next = &feed->workers[feed->started];
        next->feed = feed;
        next->step = first_step + feed->started;
        sem_init(&next->made, 0, 0);
        sem_init(&next->used, 0, 0);
        int failure = pthread_create(&next->thread, NULL, work, next);
        if (failure)
            return cli_fail("cannot start a thread: %s", strerror(failure));
    }
    return CLI_OK;
}

cli_status feeder_take(feeder *feed, const batch **next)
{
    worker *current = &feed->workers[feed->turn];
    wait_for(&current->made);
    *next = &current->result;
    return current->ok ? CLI_OK : cli_fail("%s", current->error.message);
}

void feeder_release(feeder *feed)
{
    sem_post(&feed->workers[feed->turn].used);
    feed->turn = (feed->turn + 1) % feed->threads;
}

void feeder_stop(feeder *feed)
{
    if (!feed)
        return;
    feed->stopping = true;
    for (worker *each = feed->workers; each < feed->workers + feed->started; each++) {
        sem_post(&each->used);
        pthread_join(each->thread, NULL);
        sem_destroy(&each->made);
        sem_destroy(&each->used);
        batch_free(&each->result);
    }
    free(feed);
}
