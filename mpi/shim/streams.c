/* Lists C++'s file streams, so that a checkpoint can keep what is in their buffers. libstdc++ has no such list.
 * Each std::basic_filebuf holds a std::__basic_file, whose constructor and destructor stand for its life here.
 * A stream may end without that destructor, so the list is only of addresses, and none is ever followed. */
#define _GNU_SOURCE
#include <pthread.h>
#include <search.h>
#include <stddef.h>
#include <stdio.h>

#include "object.h"

typedef struct {
    FILE *stream;
    _Bool is_owned;
} File;

typedef struct {
    void *streambuf[8];
    pthread_mutex_t lock;
    File file;
} Filebuf;

typedef struct {
    const char *name;
    void *address;
} Search;

static const pthread_mutex_t UNLOCKED = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static void *filebufs;
/* What the list is being copied to. */
static const void **copy;
static size_t room, count;

static void enter(void) { pthread_mutex_lock(&lock); }
static void leave(void) { pthread_mutex_unlock(&lock); }
static void leave_in_child(void) { lock = UNLOCKED; }
__attribute__((constructor)) static void survive_forks(void) { pthread_atfork(enter, leave, leave_in_child); }

static int compare(const void *one, const void *other) { return (one > other) - (one < other); }
static void *owner(File *file) { return (char *)file - offsetof(Filebuf, file); }

static void add(void *filebuf) {
    enter();
    tsearch(filebuf, &filebufs, compare);
    leave();
}

void _ZNSt12__basic_fileIcEC1EP15pthread_mutex_t(File *file, pthread_mutex_t *unused) {
    (void)unused;
    file->stream = NULL, file->is_owned = 0;
    add(owner(file));
}

void _ZNSt12__basic_fileIcED1Ev(File *file) {
    enter();
    tdelete(owner(file), &filebufs, compare);
    leave();
    if (file->stream && file->is_owned) fclose(file->stream);
    file->stream = NULL;
}

static int find_original(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    Search *search = data;
    Object object = read_object(info);
    const ElfW(Sym) *symbol = definition(&object, search->name);
    if (!symbol || !*info->dlpi_name || definition(&object, "dalsegno_list_streams")) return 0;
    search->address = (void *)(info->dlpi_addr + symbol->st_value);
    return 1;
}

/* This constructor does not call the file's. RTLD_NEXT would miss a libstdc++ that only a plugin has loaded. */
static void move(const char *name, Filebuf *to, Filebuf *from) {
    Search original = {name, NULL};
    dl_iterate_phdr(find_original, &original);
    ((void (*)(Filebuf *, Filebuf *))original.address)(to, from);
    add(to);
}

void _ZNSt13basic_filebufIcSt11char_traitsIcEEC1EOS2_(Filebuf *to, Filebuf *from) { move(__func__, to, from); }
void _ZNSt13basic_filebufIwSt11char_traitsIwEEC1EOS2_(Filebuf *to, Filebuf *from) { move(__func__, to, from); }

static void copy_one(const void *node, VISIT visit, int depth) {
    (void)depth;
    if ((visit == postorder || visit == leaf) && count++ < room) copy[count - 1] = *(const void *const *)node;
}

/* For the journal. Returns how many there are, which may be more than fit. */
size_t dalsegno_list_streams(const void **into, size_t capacity) {
    enter();
    copy = into, room = capacity, count = 0;
    twalk(filebufs, copy_one);
    size_t found = count;
    leave();
    return found;
}
