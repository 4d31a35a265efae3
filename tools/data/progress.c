#include "progress.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "command/cli.h"

enum { BAR_WIDTH = 20, LOG_LINES = 10, MINUTE = 60 };
static const double quiet_seconds = 0.3;
static const double redraw_seconds = 0.1;
static const double log_seconds = 60;

progress progress_start(const char *title, int64_t done, int64_t total)
{
    double now = cli_seconds();
    return (progress){title, done, total, done, now, now, isatty(STDERR_FILENO)};
}

static bool is_due(const progress *bar, int64_t done, double now)
{
    if (now - bar->started < quiet_seconds)
        return false;
    if (bar->terminal)
        return done == bar->total || now - bar->shown_at >= redraw_seconds;
    return done * LOG_LINES / bar->total > bar->shown * LOG_LINES / bar->total ||
           now - bar->shown_at >= log_seconds;
}

void progress_update(progress *bar, int64_t done, const char *remark)
{
    double now = cli_seconds();
    if (!is_due(bar, done, now))
        return;
    bar->shown = done;
    bar->shown_at = now;

    bool finished = done == bar->total;
    double spent = now - bar->started;
    long seconds = lround(
        finished ? spent : spent * (double)(bar->total - done) / (double)(done - bar->first));
    char cells[BAR_WIDTH + 1] = {0};
    for (int i = 0; i < BAR_WIDTH; i++)
        cells[i] = i < done * BAR_WIDTH / bar->total ? '#' : '.';

    /* On a terminal the line is cleared and the cursor returned, for whatever is printed next. */
    fprintf(stderr, "%s [%s] %" PRId64 "/%" PRId64 "  %ld:%02ld %s%s%s%s%c", bar->title, cells,
            done, bar->total, seconds / MINUTE, seconds % MINUTE, finished ? "in all" : "left",
            *remark ? "  " : "", remark, bar->terminal ? "\033[K" : "",
            bar->terminal && !finished ? '\r' : '\n');
}
