#include "interrupts.h"

#include <signal.h>
#include <stdatomic.h>

#include "cli.h"

/* Besides a user's own, those with which queues announce the end of a job's time. */
static const int held[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGXCPU, SIGPIPE};

static struct sigaction before[COUNT_OF(held)];
static interrupt_hold outermost;
static int depth;
static atomic_int pending;

static void note_signal(int signal_number)
{
    pending = signal_number;
}

void interrupts_hold(interrupt_hold purpose)
{
    if (depth++ > 0)
        return;
    outermost = purpose;
    for (int i = 0; i < COUNT_OF(held); i++) {
        sigaction(held[i], NULL, &before[i]);
        struct sigaction action = {.sa_handler = note_signal};
        if (purpose == HOLD_FOR_TRAINING)
            action.sa_flags = SA_RESTART | (held[i] == SIGINT ? SA_RESETHAND : 0);
        /* Under nohup a hang-up means nothing, and neither does the loss of a log's reader. */
        if (held[i] == SIGPIPE || (held[i] == SIGHUP && before[i].sa_handler == SIG_IGN))
            action.sa_handler = SIG_IGN;
        sigaction(held[i], &action, NULL);
    }
}

void interrupts_release(void)
{
    if (--depth > 0)
        return;
    for (int i = 0; i < COUNT_OF(held); i++)
        sigaction(held[i], &before[i], NULL);
    const int signal_number = atomic_exchange(&pending, 0);
    if (signal_number && outermost == HOLD_FOR_WRITING)
        raise(signal_number);
}

bool interrupts_are_pending(void)
{
    return pending != 0;
}
