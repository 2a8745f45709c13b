/* Starts the program's stack at the same address whatever the size of its environment, which differs between
 * nodes. Programs send such addresses, and glibc draws temporary names from one. */
#define _GNU_SOURCE
#include <alloca.h>
#include <dlfcn.h>
#include <stdint.h>

#define ALIGNMENT (64 << 10)

typedef int Start(void *, int, char **, void *, void *, void *, void *);

int __libc_start_main(void *program, int argc, char **argv, void *init, void *fini, void *loaders_fini, void *end) {
    Start *start = (Start *)dlsym(RTLD_NEXT, "__libc_start_main");
    char *volatile gap = alloca((uintptr_t)__builtin_frame_address(0) % ALIGNMENT);
    int status = start(program, argc, argv, init, fini, loaders_fini, end);
    /* A tail call would give the gap back. */
    return status + !gap;
}
