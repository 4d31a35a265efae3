/* Lists and hash tables whose nodes lie inside the things listed. Nothing here can fail. */
#ifndef VOXEN_COORDS_DIRECTORY_H
#define VOXEN_COORDS_DIRECTORY_H

#include <stddef.h>
#include <stdint.h>

/* A list is a pointer to its first node. A node of all zeros is in no list. */
typedef struct voxen_list_node {
    struct voxen_list_node *next;
    struct voxen_list_node **origin; /* The pointer that leads here. */
    uint64_t hash;                   /* In a directory. */
} voxen_list_node;

/* The `type` whose `field` this node is. */
#define VOXEN_OWNER(node, type, field) ((type *)((char *)(node)-offsetof(type, field)))

void voxen_list_add(voxen_list_node **list, voxen_list_node *node);

/* Does nothing if the node is in no list. */
void voxen_list_remove(voxen_list_node *node);

/* Enough for the maps of a network's pass, which then takes no memory for more. */
enum { VOXEN_FIRST_BUCKETS = 64 };

/* All zeros is an empty directory. It must not be moved. */
typedef struct voxen_directory {
    size_t count;
    size_t grown_size;
    voxen_list_node **grown; /* Null while `first` is in use. */
    voxen_list_node *first[VOXEN_FIRST_BUCKETS];
} voxen_directory;

/* Start with a `hash` of 0, or go on from an earlier one. */
uint64_t voxen_hash_bytes(uint64_t hash, const void *bytes, size_t count);

void voxen_directory_add(voxen_directory *directory, voxen_list_node *node, uint64_t hash);

/* Does nothing if the node is in no directory. */
void voxen_directory_remove(voxen_directory *directory, voxen_list_node *node);

/* A short list that holds every node with this hash. */
voxen_list_node *voxen_directory_candidates(voxen_directory *directory, uint64_t hash);

void voxen_directory_free(voxen_directory *directory);

#endif
