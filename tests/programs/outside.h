/* Calls past the C library, and so past the journal. They tell a replay how things really stand. */
#ifndef OUTSIDE_H
#define OUTSIDE_H

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static inline long outside(long call, long first, long second, long third) {
    __asm__ volatile("syscall" : "+a"(call) : "D"(first), "S"(second), "d"(third) : "rcx", "r11", "memory");
    return call;
}

static inline void note_outside(const char *name, const char *text) {
    long file = outside(SYS_open, (long)name, O_WRONLY | O_CREAT | O_APPEND, 0600);
    outside(SYS_write, file, (long)text, strlen(text));
    outside(SYS_close, file, 0, 0);
}

/* Leaves `text` empty if there is no such file. */
static inline void read_outside(const char *name, char *text, long room) {
    long file = outside(SYS_open, (long)name, O_RDONLY, 0), len = outside(SYS_read, file, (long)text, room - 1);
    text[len < 0 ? 0 : len] = 0;
    outside(SYS_close, file, 0, 0);
}

static inline void note_real_id(const char *name) {
    char line[32];
    sprintf(line, "%ld\n", outside(SYS_getpid, 0, 0, 0));
    note_outside(name, line);
}

static inline void raise_flag(const char *name) { note_outside(name, ""); }
static inline int is_raised(const char *name) { return outside(SYS_access, (long)name, F_OK, 0) == 0; }

static inline void await_flag(const char *name) {
    while (!is_raised(name)) usleep(1000);
}

#endif
