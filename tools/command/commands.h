/* The subcommands. Each gets the arguments from its own name on. */
#ifndef TOOLS_COMMAND_COMMANDS_H
#define TOOLS_COMMAND_COMMANDS_H

#include "cli.h"

cli_status command_demo(int argc, char **argv);
cli_status command_train(int argc, char **argv);
cli_status command_segment(int argc, char **argv);
cli_status command_eval(int argc, char **argv);
cli_status command_info(int argc, char **argv);
cli_status command_doctor(int argc, char **argv);
cli_status command_fuzz(int argc, char **argv);
cli_status command_bench(int argc, char **argv);

#endif
