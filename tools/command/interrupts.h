/* Putting off the signals that ask a program to stop, until its files are in order. */
#ifndef TOOLS_COMMAND_INTERRUPTS_H
#define TOOLS_COMMAND_INTERRUPTS_H

#include <stdbool.h>

typedef enum interrupt_hold {
    HOLD_FOR_WRITING,  /* A signal takes its course at the release. */
    HOLD_FOR_TRAINING, /* The holder answers a signal, but a second Ctrl-C ends the program. */
} interrupt_hold;

/* Holds nest, and the outermost decides. For the main thread only. */
void interrupts_hold(interrupt_hold purpose);
void interrupts_release(void);

bool interrupts_are_pending(void);

#endif
