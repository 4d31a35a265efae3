/* The subcommands. Each gets the arguments from its own name on. */
#ifndef TOOLS_COMMANDS_H
#define TOOLS_COMMANDS_H

#include "cli.h"

#endif
