#include "harness/heap.h"

#include <stdlib.h>

static _Thread_local int64_t calls;

int64_t test_heap_calls(void)
{
    return calls;
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the C runtime's names.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)

void __sanitizer_malloc_hook(const volatile void *memory, size_t bytes);

void __sanitizer_malloc_hook(const volatile void *memory, size_t bytes)
{
    (void)memory, (void)bytes;
    calls++;
}

#else

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t nmemb, size_t size);
void *__libc_realloc(void *ptr, size_t size);

void *malloc(size_t size)
{
    calls++;
    return __libc_malloc(size);
}

void *calloc(size_t nmemb, size_t size)
{
    calls++;
    return __libc_calloc(nmemb, size);
}

void *realloc(void *ptr, size_t size)
{
    calls++;
    return __libc_realloc(ptr, size);
}

#endif
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
