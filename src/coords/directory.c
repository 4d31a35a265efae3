#include "coords/directory.h"

#include <stdlib.h>

void voxen_list_add(voxen_list_node **list, voxen_list_node *node)
{
    node->next = *list;
    node->origin = list;
    if (node->next)
        node->next->origin = &node->next;
    *list = node;
}

void voxen_list_remove(voxen_list_node *node)
{
    if (!node->origin)
        return;
    *node->origin = node->next;
    if (node->next)
        node->next->origin = node->origin;
    node->next = NULL;
    node->origin = NULL;
}

uint64_t voxen_hash_bytes(uint64_t hash, const void *bytes, size_t count)
{
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    for (size_t i = 0; i < count; i++)
        hash = (hash + ((const unsigned char *)bytes)[i] + 1) * golden_ratio;
    return hash ^ hash >> 32;
}

static size_t size_of(const voxen_directory *directory)
{
    return directory->grown ? directory->grown_size : VOXEN_FIRST_BUCKETS;
}

static voxen_list_node **buckets_of(voxen_directory *directory)
{
    return directory->grown ? directory->grown : directory->first;
}

static voxen_list_node **bucket_of(voxen_directory *directory, uint64_t hash)
{
    return &buckets_of(directory)[hash & (size_of(directory) - 1)];
}

/* Without memory for more buckets, the lists only get longer. */
static void grow(voxen_directory *directory)
{
    const size_t size = size_of(directory);
    voxen_list_node **old = buckets_of(directory), **allocated = directory->grown;
    voxen_list_node **grown = calloc(2 * size, sizeof(voxen_list_node *));
    if (!grown)
        return;
    directory->grown = grown;
    directory->grown_size = 2 * size;
    for (size_t i = 0; i < size; i++)
        for (voxen_list_node *node = old[i], *next; node; node = next) {
            next = node->next;
            voxen_list_add(bucket_of(directory, node->hash), node);
        }
    free(allocated);
}

void voxen_directory_add(voxen_directory *directory, voxen_list_node *node, uint64_t hash)
{
    if (++directory->count > size_of(directory))
        grow(directory);
    node->hash = hash;
    voxen_list_add(bucket_of(directory, hash), node);
}

void voxen_directory_remove(voxen_directory *directory, voxen_list_node *node)
{
    directory->count -= node->origin != NULL;
    voxen_list_remove(node);
}

voxen_list_node *voxen_directory_candidates(voxen_directory *directory, uint64_t hash)
{
    return *bucket_of(directory, hash);
}

void voxen_directory_free(voxen_directory *directory)
{
    free(directory->grown);
}
