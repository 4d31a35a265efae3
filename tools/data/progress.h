/* Progress on standard error: a bar on a terminal, otherwise a line for every tenth of the work.
 * Work that ends within a moment shows nothing. */
#ifndef TOOLS_DATA_PROGRESS_H
#define TOOLS_DATA_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct progress {
    const char *title;
    int64_t first, total, shown;
    double started, shown_at;
    bool terminal;
} progress;

/* `done` is not 0 for work that is resumed. */
progress progress_start(const char *title, int64_t done, int64_t total);
void progress_update(progress *bar, int64_t done, const char *remark);

#endif
