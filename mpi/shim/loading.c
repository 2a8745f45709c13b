/* Makes sure that the MPI which a process loads is ours. Under another, each rank would silently be
 * a job of one rank. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "object.h"

#define WRONG_USAGE 2
#define LIBRARY "libmpi.so.12"
/* Has the soname libmpich.so.12, and nothing in it but a need for the library. */
#define ALIAS "libdalsegno_alias.so"

extern void Py_Initialize(void) __attribute__((weak));

typedef struct {
    const char *path, *soname;
} Foreign;

/* Empty until the constructor has run. */
static char folder[PATH_MAX];

static int find_foreign_mpi(struct dl_phdr_info *info, size_t size, void *found) {
    (void)size;
    Object object = read_object(info);
    /* Profilers define MPI_Init too, but only an implementation has PMPI_Init. */
    if (!definition(&object, "PMPI_Init") || definition(&object, "dalsegno_restore")) return 0;
    *(Foreign *)found = (Foreign){*info->dlpi_name ? info->dlpi_name : "linked into it", object.soname};
    return 1;
}

static char *in_folder(const char *name) {
    char *path;
    return asprintf(&path, "%s/%s", folder, name) < 0 ? NULL : path;
}

static int is_installed(void) { return access(in_folder(LIBRARY), R_OK) == 0; }

static void refuse(Foreign foreign) {
    dprintf(STDERR_FILENO, "dalsegno: %s has loaded another MPI (%s), under which each rank would run alone. %s\n",
            program_invocation_short_name, foreign.path,
            is_installed() ? "Rebuild it with `dalsegno cc`, `c++` or `fc`, or use a build that links MPICH's "
                             "shared library by its usual name, libmpi.so.12 or libmpich.so.12."
                           : "Dalsegno's own MPI library is missing: build it with `make build` or `make install`.");
    _exit(WRONG_USAGE);
}

/* DT_RPATH, or a wrapper's own LD_LIBRARY_PATH, has found MPICH before us. A preloaded library with
 * the same soname wins over both. Returns if that cannot be done, or was done in vain. */
static void start_again_with_ours(char **argv) {
    const char *preloaded = getenv("LD_PRELOAD");
    char program[PATH_MAX] = "", *list;
    if (!is_installed() || strpbrk(folder, " :") || !preloaded || strstr(preloaded, ALIAS)) return;
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0) return;
    /* Last, so that the user's profiler still comes before it. */
    if (asprintf(&list, "%s:%s/" LIBRARY ":%s/" ALIAS, preloaded, folder, folder) < 0) return;
    if (setenv("LD_PRELOAD", list, 1) == 0) execv(program, argv);
}

/* An extension module's DT_RPATH is not searched for a soname that is loaded already. */
static void load_ours_for_python(void) {
    char *library = in_folder(LIBRARY), *alias = in_folder(ALIAS);
    if (library && alias && dlopen(library, RTLD_LAZY | RTLD_LOCAL)) dlopen(alias, RTLD_LAZY | RTLD_LOCAL);
    dlerror();
    free(library), free(alias);
}

__attribute__((constructor)) static void check_at_start(int argc, char **argv) {
    Dl_info own;
    Foreign foreign;
    (void)argc;
    const char *slash = dladdr(folder, &own) ? strrchr(own.dli_fname, '/') : NULL;
    if (slash) snprintf(folder, sizeof folder, "%.*s", (int)(slash - own.dli_fname), own.dli_fname);
    else strcpy(folder, ".");

    if (dl_iterate_phdr(find_foreign_mpi, &foreign)) {
        if (!strcmp(foreign.soname, LIBRARY) || !strcmp(foreign.soname, "libmpich.so.12")) start_again_with_ours(argv);
        refuse(foreign);
    }
    if (Py_Initialize) load_ours_for_python();
}

/* The journal's, which does not catch the loader's own calls. */
void dalsegno_note_object(const char *path);

/* The start-up code of every shared object calls this if it exists, so it sees each dlopen.
 * Interposing dlopen itself would change whose search path that uses. */
void __gmon_start__(void) {
    Foreign foreign;
    Dl_info object;
    if (!*folder) return;
    if (dl_iterate_phdr(find_foreign_mpi, &foreign)) refuse(foreign);
    if (dladdr(__builtin_return_address(0), &object)) dalsegno_note_object(object.dli_fname);
}
