/* Inline system calls, and requests that are left in the kernel's queues. LIBRARY names this file as a shared library. */
#include "case.h"
#include <dlfcn.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define CALL(number, a, b, c) ({ \
    long result = (number); \
    __asm__ volatile("syscall" : "+a"(result) : "D"((long)(a)), "S"((long)(b)), "d"((long)(c)) : "rcx", "r11", "memory"); \
    result; })
#define APPENDING (O_WRONLY | O_CREAT | O_APPEND)

__attribute__((noipa)) static long any_call(long number, long a, long b, long c) { return CALL(number, a, b, c); }

void change_files(int step) {
    struct stat status = {0};
    const char *line = text("%d\n", step);
    long log = CALL(SYS_open, "out", APPENDING, 0600), draft = CALL(SYS_open, "draft", APPENDING | O_EXCL, 0600);
    MUST(CALL(SYS_write, log, line, strlen(line)) > 0 && any_call(SYS_write, draft, (long)line, 1) == 1);
    MUST(!CALL(SYS_fstat, log, &status, 0) && !CALL(SYS_close, log, 0, 0) && !close(draft));
    MUST(!CALL(SYS_rename, "draft", text("part.%d", step), 0));
    MUST(step < 3 || !any_call(SYS_unlink, (long)text("part.%d", step - 3), 0, 0));
    printf("%ld\n", status.st_size);
}

/* Only a library's calls are caught. */
static void *from_library(const char *name) { return dlsym(dlopen(getenv("LIBRARY"), RTLD_NOW), name); }

static void in_a_library(void) {
    void (*change)(int) = from_library("change_files");
    EACH_STEP if (!rank) change(step);
}

static void loaded_again(void) {
    EACH_STEP if (!rank) {
        void *library = dlopen(getenv("LIBRARY"), RTLD_NOW);
        ((void (*)(int))dlsym(library, "change_files"))(step);
        MUST(!dlclose(library));
    }
}

static void *change_aside(void *step) { return ((void (*)(int))from_library("change_files"))(*(int *)step), NULL; }

static void in_a_thread(void) {
    pthread_t thread;
    EACH_STEP MUST(rank || (!pthread_create(&thread, NULL, change_aside, &step) && !pthread_join(thread, NULL)));
}

/* A table of offsets leads to the `syscall`, and past the instructions after it. Those are a jump on the flags from before
 * the call, and one with an operand that depends on its address. */
long written_by_way(long fd, const char *bytes, long len, long way);
__asm__(".text\nwritten_by_way: .cfi_startproc\n"
        "lea 9f(%rip), %r8\n movslq (%r8,%rcx,4), %r9\n add %r8, %r9\n mov $1, %eax\n xor %r10d, %r10d\n stc\n jmp *%r9\n"
        "1: mov %rdx, %rdx\n nop\n nop\n"
        "2: syscall\n jnc 4f\n lea 9f(%rip), %r10\n"
        "3: sub %r8, %r10\n jz 5f\n"
        "4: mov $-1, %rax\n"
        "5: ret\n .cfi_endproc\n"
        ".section .rodata\n .align 4\n 9: .long 1b - 9b, 2b - 9b, 3b - 9b, 0\n .text");

/* Both the `syscall` and the instruction after it are jumped to. */
long written_twice(long fd, const char *bytes, long len);
__asm__(".text\nwritten_twice: .cfi_startproc\n"
        "mov $3, %r8d\n xor %r9d, %r9d\n xor %eax, %eax\n jmp 2f\n"
        "1: syscall\n"
        "2: add %rax, %r9\n mov $1, %eax\n dec %r8d\n jnz 1b\n mov %r9, %rax\n ret\n .cfi_endproc");

__attribute__((target("avx"))) static void with_a_live_vector(int fd) {
    typedef long Vector __attribute__((vector_size(32)));
    Vector kept = {1, 2, 3, fd};
    long result = SYS_write;
    __asm__ volatile("syscall" : "+a"(result), "+x"(kept) : "D"((long)fd), "S"(text("%100d\n", 0)), "d"(101L) : "rcx", "r11", "memory");
    MUST(result == 101 && kept[2] == 3 && kept[3] == fd);
}

void write_among_jumps(int fd, int step) {
    MUST(written_by_way(fd, "way\n", 4, step % 3) == (step % 3 == 2 ? -1 : 4) && written_twice(fd, "twice\n", 6) == 12);
    if (__builtin_cpu_supports("avx")) with_a_live_vector(fd);
}

static void among_jumps(void) {
    void (*write_all)(int, int) = from_library("write_among_jumps");
    int fd = rank ? -1 : open("out", APPENDING, 0600);
    EACH_STEP if (!rank) write_all(fd, step);
}

long any_mkdir(const char *path) { return any_call(SYS_mkdir, (long)path, 0700, 0); }

/* Each of these must tell the replay that the rank has died. */
static void markers(void) {
    long (*make)(const char *) = from_library("any_mkdir");
    EACH_STEP if (!rank && step == 10) {
        int is_first = CALL(SYS_open, "by-the-program", APPENDING | O_EXCL, 0600) >= 0;
        MUST(is_first == !make("by-a-library"));
        if (is_first) raise(SIGKILL);
    }
}

#ifdef UNWINDLESS
__asm__(".text\n mov $1, %eax\n syscall\n ret");
#endif

static void loads_the_library(void) {
    EACH_STEP if (!rank && step == 10) MUST(dlopen(getenv("LIBRARY"), RTLD_NOW));
}

/* Each write depends on what the file holds. */
static void by_asynchronous_io(void) {
    aio_context_t context = 0;
    MUST(!syscall(SYS_io_setup, 1, &context));
    EACH_STEP if (!rank) {
        struct io_event done;
        const char *line = text("%ld\n", get("parameters") + 1);
        struct iocb write = {.aio_lio_opcode = IOCB_CMD_PWRITE, .aio_fildes = open("parameters", O_WRONLY),
                             .aio_buf = (long)line, .aio_nbytes = strlen(line)}, *all = &write;
        MUST(syscall(SYS_io_submit, context, 1, &all) == 1 && syscall(SYS_io_getevents, context, 1, 1, &done, NULL) == 1);
        MUST(done.res == 5 && !close(write.aio_fildes));
    }
}

static int submit(struct io_uring_sqe entry) {
    static struct io_uring_params about;
    static char *queue;
    static struct io_uring_sqe *entries;
    static int ring;
    if (!queue) {
        MUST((ring = syscall(SYS_io_uring_setup, 4, &about)) >= 0);
        queue = mmap(NULL, about.sq_off.array + 16, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
        entries = mmap(NULL, 4 * sizeof entry, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
    }
    unsigned *tail = (unsigned *)(queue + about.sq_off.tail), place = *tail % 4;
    entries[3 - place] = entry, ((unsigned *)(queue + about.sq_off.array))[place] = 3 - place, ++*tail;
#ifdef INLINE_RING
    register long flags __asm__("r10") = IORING_ENTER_GETEVENTS, mask __asm__("r8") = 0;
    long taken = SYS_io_uring_enter;
    __asm__ volatile("syscall" : "+a"(taken) : "D"((long)ring), "S"(1L), "d"(1L), "r"(flags), "r"(mask) : "rcx", "r11", "memory");
    MUST(taken == 1);
#else
    MUST(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0) == 1);
#endif
    unsigned *head = (unsigned *)(queue + about.cq_off.head);
    return ((struct io_uring_cqe *)(queue + about.cq_off.cqes))[(*head)++ % about.cq_entries].res;
}

static void by_a_ring(void) {
    EACH_STEP if (!rank) {
        const char *line = text("%ld\n", get("parameters") + 1);
        int fd = open("parameters", O_WRONLY), log = open("out", APPENDING, 0600);
        MUST(submit((struct io_uring_sqe){.opcode = IORING_OP_WRITE, .fd = fd, .addr = (long)line, .len = 5}) == 5);
        MUST(submit((struct io_uring_sqe){.opcode = IORING_OP_WRITE, .fd = log, .addr = (long)line, .len = 5}) == 5);
        MUST(!close(fd) && !close(log));
    }
}

static void removes_by_a_ring(void) {
    struct io_uring_sqe removal = {.opcode = IORING_OP_UNLINKAT, .fd = AT_FDCWD, .addr = (long)"out"};
    EACH_STEP if (!rank && step == 10) submit(removal);
}

int main(int argc, char **argv) {
    start();
    CASE(markers);
    CASE(loaded_again);
    CASE(in_a_library);
    CASE(in_a_thread);
    CASE(among_jumps);
    CASE(loads_the_library);
    CASE(by_asynchronous_io);
    CASE(by_a_ring);
    CASE(removes_by_a_ring);
    return finish();
}
