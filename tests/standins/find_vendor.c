/* find_vendor NAME VERSION CUDA_MAJOR: prints the file that the CUDA back end would load. */
#include "cuda/vendor/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    voxen_error reason;
    void *library = voxen_load_vendor_library(argv[1], (int)strtol(argv[2], NULL, 10),
                                              (int)strtol(argv[3], NULL, 10), &reason);
    struct link_map *loaded;
    char path[PATH_MAX];
    if (!library)
        puts(reason.message);
    else if (dlinfo(library, RTLD_DI_LINKMAP, &loaded) == 0 && realpath(loaded->l_name, path))
        puts(path);
    return 0;
}
