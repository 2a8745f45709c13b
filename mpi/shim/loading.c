/* Makes sure that the MPI which a process loads is ours, by one binary interface. Under another, each rank
 * would silently be a job of one rank. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "object.h"

#define WRONG_USAGE 2
#define LIBRARY "libdalsegno_mpi.so"
/* What LD_PRELOAD was, while the program is started again with more in it. */
#define FIRST_PRELOAD "_DALSEGNO_PRELOAD"

extern void Py_Initialize(void) __attribute__((weak));

/* The libraries of one binary interface. The first is the front end. */
typedef struct {
    const char *owner, *sonames[8];
} Family;

/* The build defines the list, from mpi/bindings/src/abi.rs. */
static const Family families[] = {FAMILY_LIST};
#define FAMILIES (int)(sizeof families / sizeof *families)

/* What the loaded objects show. */
typedef struct {
    /* Another MPI's library, and its family if we have one of that name. */
    const char *foreign;
    const Family *foreign_family;
    /* An object that needs each family. */
    const char *users[FAMILIES];
    /* Each front end's description of its callers. */
    void *callers[FAMILIES];
    size_t callers_size;
} Survey;

/* Empty until the constructor has run. */
static char folder[PATH_MAX];

static const Family *family_of(const char *soname) {
    if (strncmp(soname, "libmpi", 6)) return NULL;
    for (const Family *family = families; family < families + FAMILIES; family++)
        for (const char *const *name = family->sonames; *name; name++)
            if (!strcmp(*name, soname)) return family;
    return NULL;
}

static int survey_object(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    Survey *survey = data;
    Object object = read_object(info);
    if (!object.names) return 0;
    if (definition(&object, "dalsegno_front_end")) {
        const ElfW(Sym) *callers = family_of(object.soname) ? definition(&object, "dalsegno_callers") : NULL;
        if (callers) {
            survey->callers[family_of(object.soname) - families] = (void *)(info->dlpi_addr + callers->st_value);
            survey->callers_size = callers->st_size;
        }
        return 0;
    }
    /* Profilers define MPI_Init too, but only an implementation has PMPI_Init. */
    if (!survey->foreign && (definition(&object, "PMPI_Init") || family_of(object.soname))) {
        survey->foreign = *info->dlpi_name ? info->dlpi_name : "linked into it";
        survey->foreign_family = family_of(object.soname);
    }
    for (const ElfW(Dyn) *entry = object.dynamic; entry->d_tag != DT_NULL; entry++) {
        const Family *needed = entry->d_tag == DT_NEEDED ? family_of(object.names + entry->d_un.d_val) : NULL;
        if (needed) survey->users[needed - families] = *info->dlpi_name ? info->dlpi_name : "the program";
    }
    return 0;
}

static Survey survey_process(void) {
    Survey survey = {0};
    dl_iterate_phdr(survey_object, &survey);
    return survey;
}

static char *in_folder(const char *name) {
    char *path;
    return asprintf(&path, "%s/%s", folder, name) < 0 ? NULL : path;
}

static int is_installed(void) { return access(in_folder(LIBRARY), R_OK) == 0; }

static void refuse_foreign(const Survey *survey) {
    if (!survey->foreign) return;
    dprintf(STDERR_FILENO, "dalsegno: %s has loaded another MPI (%s), under which each rank would run alone. %s\n",
            program_invocation_short_name, survey->foreign,
            is_installed() ? "Rebuild it with `dalsegno cc`, `c++` or `fc`, or use a build that links the shared "
                             "library of MPICH or Open MPI by its usual name."
                           : "Dalsegno's own MPI library is missing: build it with `make build` or `make install`.");
    _exit(WRONG_USAGE);
}

/* Their calls have the same names, so one side would get the other's. */
static void refuse_two_families(const Survey *survey) {
    for (int one = 0; one < FAMILIES; one++)
        for (int other = one + 1; other < FAMILIES; other++) {
            if (!survey->users[one] || !survey->users[other]) continue;
            dprintf(STDERR_FILENO,
                    "dalsegno: %s mixes two MPIs: %s was built for %s, and %s for %s. Use builds for one of them.%s\n",
                    program_invocation_short_name, survey->users[one], families[one].owner, survey->users[other],
                    families[other].owner, Py_Initialize ? " MPI4PY_MPIABI=mpich or openmpi chooses mpi4py's." : "");
            _exit(WRONG_USAGE);
        }
}

/* The name libmpi.so leads to MPICH's front end. A program of another family may have opened it, to make its
 * MPI's symbols global. Its calls then arrive there, and must be read as its own. */
static void let_first_front_end_stand_in(const Survey *survey) {
    for (int other = 1; other < FAMILIES; other++)
        if (survey->users[other] && survey->callers[other] && survey->callers[0])
            memcpy(survey->callers[0], survey->callers[other], survey->callers_size);
}

/* DT_RPATH, or a wrapper's own LD_LIBRARY_PATH, has found another MPI before us. A preloaded library with
 * the same soname wins over both. Returns if that cannot be done. */
static void start_again_with_ours(const Family *family, char **argv) {
    char program[PATH_MAX] = "", *list = getenv("LD_PRELOAD");
    if (!is_installed() || strpbrk(folder, " :") || !list || setenv(FIRST_PRELOAD, list, 1) != 0) return;
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0) return;
    /* Last, so that the user's profiler still comes before them. */
    for (const char *const *name = family->sonames; *name; name++)
        if (asprintf(&list, "%s:%s/%s", list, folder, *name) < 0) return;
    if (setenv("LD_PRELOAD", list, 1) == 0) execv(program, argv);
}

/* Returns whether the program was started again. Its children may be of another family. */
static int restore_preload(void) {
    const char *first = getenv(FIRST_PRELOAD);
    return first && setenv("LD_PRELOAD", first, 1) == 0 && unsetenv(FIRST_PRELOAD) == 0;
}

/* An extension module's DT_RPATH is not searched for a soname that is loaded already. */
static void load_ours_for_python(void) {
    for (const Family *family = families; family < families + FAMILIES; family++)
        for (const char *const *name = family->sonames; *name; name++) {
            char *library = in_folder(*name);
            if (library) dlopen(library, RTLD_LAZY | RTLD_LOCAL);
            free(library);
        }
    dlerror();
}

/* mpi4py's wheel fits any family. It would take the MPI of its own environment, for which the rest of that
 * was built. */
static void choose_for_mpi4py(const char *command) {
    const char *python = command && strchr(command, '/') ? command : (const char *)getauxval(AT_EXECFN);
    const char *name = python ? strrchr(python, '/') : NULL;
    for (const Family *family = families; name && family < families + FAMILIES; family++) {
        char theirs[PATH_MAX], ours[PATH_MAX + NAME_MAX];
        snprintf(theirs, sizeof theirs, "%.*s/../lib/%s", (int)(name - python), python, family->sonames[0]);
        snprintf(ours, sizeof ours, "%s/%s", folder, family->sonames[0]);
        if (getenv("MPI4PY_LIBMPI") && access(theirs, F_OK) == 0 && setenv("MPI4PY_LIBMPI", ours, 1) == 0) return;
    }
}

__attribute__((constructor)) static void check_at_start(int argc, char **argv) {
    Dl_info own;
    (void)argc;
    const char *slash = dladdr(folder, &own) ? strrchr(own.dli_fname, '/') : NULL;
    if (slash) snprintf(folder, sizeof folder, "%.*s", (int)(slash - own.dli_fname), own.dli_fname);
    else strcpy(folder, ".");

    Survey survey = survey_process();
    refuse_two_families(&survey);
    if (!restore_preload() && survey.foreign_family) start_again_with_ours(survey.foreign_family, argv);
    refuse_foreign(&survey);
    let_first_front_end_stand_in(&survey);
    if (Py_Initialize) load_ours_for_python(), choose_for_mpi4py(argv[0]);
}

/* The journal's, which does not catch the loader's own calls. */
void dalsegno_note_object(const char *path, const void *header, _Bool is_early);

/* The start-up code of every shared object calls this if it exists, so it sees each dlopen.
 * Interposing dlopen itself would change whose search path that uses. */
void __gmon_start__(void) {
    Dl_info object;
    if (*folder) {
        Survey survey = survey_process();
        refuse_foreign(&survey);
        refuse_two_families(&survey);
        let_first_front_end_stand_in(&survey);
    }
    if (dladdr(__builtin_return_address(0), &object)) dalsegno_note_object(object.dli_fname, object.dli_fbase, !*folder);
}
