/* The voxen command: finds the subcommand and runs it. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "commands.h"

typedef struct subcommand {
    const char *name;
    cli_status (*run)(int argc, char **argv);
    const char *summary;
} subcommand;

static const subcommand subcommands[] = {
    {"demo", command_demo, "train on simulated scans and label an unseen one"},
    {"train", command_train, "train a network on labelled clouds"},
    {"segment", command_segment, "label every point of one cloud or many"},
    {"eval", command_eval, "score a model on labelled clouds"},
    {"info", command_info, "describe a cloud, a folder of them or a model"},
    {"doctor", command_doctor, "check this machine and build"},
    {"fuzz", command_fuzz, "compare a back end with the reference"},
    {"bench", command_bench, "time layers, maps and a network"},
    {NULL, NULL, NULL},
};

static void print_overview(FILE *stream)
{
    fputs("Usage: voxen COMMAND [options]\n\n"
          "Trains and runs sparse convolutional networks that label point clouds.\n\n",
          stream);
    for (const subcommand *command = subcommands; command->name; command++)
        fprintf(stream, "  %-9s %s\n", command->name, command->summary);
    fputs("\n'voxen COMMAND --help' lists a command's options; 'voxen --version' the version.\n",
          stream);
}

static cli_status dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return CLI_USAGE;
    }
    const char *name = argv[1];
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        print_overview(stdout);
        return CLI_OK;
    }
    if (strcmp(name, "--version") == 0) {
        printf("voxen %s\n", voxen_version());
        return CLI_OK;
    }
    for (const subcommand *command = subcommands; command->name; command++)
        if (strcmp(name, command->name) == 0)
            return command->run(argc - 1, argv + 1);
    return cli_misuse("unknown command '%s'; see 'voxen --help'", name);
}

/* voxen.segment() names its process, so that a worker that is killed leaves nothing running. */
static void end_with_parent(void)
{
    const char *parent = getenv("VOXEN_PARENT");
    int32_t id;
    if (parent && cli_parse_code(&id, parent, '\0') && prctl(PR_SET_PDEATHSIG, SIGTERM) == 0 &&
        getppid() != id)
        raise(SIGTERM);
}

int main(int argc, char **argv)
{
    signal(SIGXFSZ, SIG_IGN); /* A file that is too large then fails as on a full disk. */
    end_with_parent();
    cli_status status = dispatch(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout))
        return cli_fail("cannot write to standard output: %s", strerror(errno));
    return status == CLI_HELPED ? CLI_OK : (int)status;
}
