/* A process may have only some 65,000 mappings, so many clouds share each. */
#include "store.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { BLOCK_SIZE = 1 << 26 };

typedef struct store_block {
    struct store_block *next;
    char *memory;
    size_t size, used, place_in_file;
    bool is_spilled;
} store_block;

static cli_status cannot_spill(const store *self, int failure)
{
    return cli_fail("%s: cannot store the data that memory does not hold beside it: %s",
                    self->spill, strerror(failure));
}

static cli_status open_file(store *self)
{
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%s.XXXXXX", self->spill);
    const int file = mkostemp(name, O_CLOEXEC);
    if (file >= 0 && unlink(name) == 0 && (self->file = fdopen(file, "r+")))
        return CLI_OK;
    const int failure = errno;
    close(file);
    return cannot_spill(self, failure);
}

static cli_status add_block(store *self, size_t size)
{
    if (self->spill && !self->file)
        CLI_TRY(open_file(self));
    size = (size / BLOCK_SIZE + 1) * BLOCK_SIZE;
    store_block *block = malloc(sizeof *block);
    void *memory = !block        ? MAP_FAILED
                   : self->spill ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED,
                                        fileno(self->file), (off_t)self->file_size)
                                 : mmap(NULL, size, PROT_READ | PROT_WRITE,
                                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        free(block);
        return cli_no_memory();
    }
    *block = (store_block){self->blocks, memory, size, 0, self->file_size, self->spill != NULL};
    self->blocks = block;
    self->file_size += self->spill ? size : 0;
    return CLI_OK;
}

cli_status store_take(store *self, char **memory, size_t size)
{
    size = (size / sizeof(max_align_t) + 1) * sizeof(max_align_t);
    const store_block *last = self->blocks;
    if (!last || last->size - last->used < size || last->is_spilled != (self->spill != NULL))
        CLI_TRY(add_block(self, size));
    store_block *block = self->blocks;
    /* Writing to a mapping on a full disk would crash. */
    const int failure =
        block->is_spilled
            ? posix_fallocate(fileno(self->file), (off_t)(block->place_in_file + block->used),
                              (off_t)size)
            : 0;
    if (failure)
        return cannot_spill(self, failure);
    *memory = block->memory + block->used;
    block->used += size;
    return CLI_OK;
}

void store_free(store *self)
{
    for (store_block *block; (block = self->blocks); free(block)) {
        self->blocks = block->next;
        munmap(block->memory, block->size);
    }
    if (self->file)
        fclose(self->file);
    *self = (store){0};
}
