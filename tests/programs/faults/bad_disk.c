/* Preloaded, this makes the call BAD_CALL go wrong on every file whose path holds BAD_PATH: "write"
 * and "sync" fail, and "link" takes three seconds. With BAD_AFTER, only once that file exists. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static int is_bad(const char *call, const char *path) {
    const char *bad_call = getenv("BAD_CALL"), *bad_path = getenv("BAD_PATH"), *after = getenv("BAD_AFTER");
    if (!bad_call || !bad_path || strcmp(call, bad_call) != 0 || !strstr(path, bad_path)) return 0;
    return !after || access(after, F_OK) == 0;
}

static int fails(const char *call, int fd, int cause) {
    char link[32], path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) < 0 || !is_bad(call, path)) return 0;
    errno = cause;
    return 1;
}

ssize_t write(int fd, const void *bytes, size_t len) {
    return fails("write", fd, ENOSPC) ? -1 : syscall(SYS_write, fd, bytes, len);
}

ssize_t pwrite(int fd, const void *bytes, size_t len, off_t at) {
    return fails("write", fd, ENOSPC) ? -1 : syscall(SYS_pwrite64, fd, bytes, len, at);
}

ssize_t pwritev(int fd, const struct iovec *parts, int count, off_t at) {
    return fails("write", fd, ENOSPC) ? -1 : syscall(SYS_pwritev, fd, parts, count, at, 0);
}

int fdatasync(int fd) { return fails("sync", fd, EIO) ? -1 : (int)syscall(SYS_fdatasync, fd); }

int linkat(int from_dir, const char *from, int to_dir, const char *to, int flags) {
    if (is_bad("link", to)) {
        close(creat("stalled", 0600));
        sleep(3);
    }
    return (int)syscall(SYS_linkat, from_dir, from, to_dir, to, flags);
}
