/* Keeps a list of C++'s file streams, so that a checkpoint can flush them as it does C's. libstdc++ has none.
 * Each std::basic_filebuf holds a std::__basic_file, whose few functions stand in for the stream's life here. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#include "object.h"

typedef struct {
    FILE *stream;
    _Bool is_owned;
    /* Padding to libstdc++. Its place in the list. */
    uint32_t index;
} File;

typedef struct Filebuf {
    struct {
        void *before[6];
        int (*sync)(struct Filebuf *);
    } *methods;
    void *streambuf[7];
    pthread_mutex_t lock;
    File file;
} Filebuf;

typedef struct {
    File *file;
    /* The last to make the stream or to write it out. Another thread must not touch its buffer. */
    pthread_t thread;
} Entry;

typedef struct {
    const char *name;
    void *address;
} Search;

static const pthread_mutex_t UNLOCKED = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static Entry *entries;
static uint32_t count, room;

static void enter(void) { pthread_mutex_lock(&lock); }
static void leave(void) { pthread_mutex_unlock(&lock); }
static void leave_in_child(void) { lock = UNLOCKED; }
__attribute__((constructor)) static void survive_forks(void) { pthread_atfork(enter, leave, leave_in_child); }

static Entry *entry_of(File *file) {
    return file->index < count && entries[file->index].file == file ? &entries[file->index] : NULL;
}

static void add(File *file) {
    enter();
    if (count == room && !(entries = reallocarray(entries, room = 2 * room + 16, sizeof *entries))) abort();
    entries[file->index = count++] = (Entry){file, pthread_self()};
    leave();
}

static int find_original(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    Search *search = data;
    Object object = read_object(info);
    const ElfW(Sym) *symbol = definition(&object, search->name);
    if (!symbol || !*info->dlpi_name || definition(&object, "dalsegno_flush_streams")) return 0;
    search->address = (void *)(info->dlpi_addr + symbol->st_value);
    return 1;
}

/* RTLD_NEXT would miss a libstdc++ that only an extension module has loaded. */
static void *original(const char *name) {
    Search search = {name, NULL};
    dl_iterate_phdr(find_original, &search);
    return search.address;
}

void _ZNSt12__basic_fileIcEC1EP15pthread_mutex_t(File *file, pthread_mutex_t *filebufs_lock) {
    *file = (File){0};
    if (filebufs_lock + 1 == (void *)file) add(file);
}

void _ZNSt12__basic_fileIcED1Ev(File *file) {
    enter();
    Entry *entry = entry_of(file);
    if (entry) (*entry = entries[--count]).file->index = file->index;
    leave();
    if (file->stream && file->is_owned) fclose(file->stream);
}

/* A filebuf calls this once for each buffer that it writes out. */
ptrdiff_t _ZNSt12__basic_fileIcE6xsputnEPKcl(File *file, const char *bytes, ptrdiff_t length) {
    static ptrdiff_t (*_Atomic write_out)(File *, const char *, ptrdiff_t);
    if (!write_out) write_out = original(__func__);
    enter();
    Entry *entry = entry_of(file);
    if (entry) entry->thread = pthread_self();
    leave();
    return write_out(file, bytes, length);
}

/* This constructor does not call the file's. */
static void move(const char *name, Filebuf *to, Filebuf *from) {
    ((void (*)(Filebuf *, Filebuf *))original(name))(to, from);
    enter();
    if (entry_of(&from->file)) add(&to->file);
    leave();
}

void _ZNSt13basic_filebufIcSt11char_traitsIcEEC1EOS2_(Filebuf *to, Filebuf *from) { move(__func__, to, from); }
void _ZNSt13basic_filebufIwSt11char_traitsIwEEC1EOS2_(Filebuf *to, Filebuf *from) { move(__func__, to, from); }

/* A stream that cannot be written keeps its buffer, and fails at its own next flush. */
void dalsegno_flush_streams(void) {
    enter();
    for (uint32_t index = 0; index < count; index++) {
        Filebuf *filebuf = (Filebuf *)((char *)entries[index].file - offsetof(Filebuf, file));
        if (pthread_equal(entries[index].thread, pthread_self()) && filebuf->file.stream)
            filebuf->methods->sync(filebuf);
    }
    leave();
}
