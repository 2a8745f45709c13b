/* A tool that is built so that no call of its can be caught. With `--`, it is a wrapper around what follows, and without
 * arguments it reads a byte. */
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(holds) ((holds) ? (void)0 : (dprintf(2, "tool.c:%d: %m\n", __LINE__), _exit(3)))

#ifdef UNWINDLESS
__asm__(".text\n mov $1, %eax\n syscall\n ret");
#endif

static volatile sig_atomic_t was_signalled;

static void note_signal(int number) { was_signalled = number; }

static void *append(void *line) {
    int fd = open("out", O_WRONLY | O_APPEND);
    struct iovec parts[] = {{line, strlen(line)}, {"\n", 1}};
    MUST(writev(fd, parts, 2) > 0 && !close(fd));
    return NULL;
}

static void await(pid_t child) {
    int status;
    MUST(waitpid(child, &status, 0) == child && status == 0);
}

static int wrap(char **command) {
    int log = open("wrapped", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    MUST(write(log, "begun\n", 6) == 6 && !close(log));
    if (!strcmp(getenv("DALSEGNO_RANK"), "0")) unlink("out"), unlink("log");
    execv(command[0], command);
    return 127;
}

int main(int argc, char **argv) {
    if (argc > 2 && !strcmp(argv[1], "--")) return wrap(argv + 2);
    char *step = argv[1], name[64];
    if (!step) return read(0, name, 1) != 1;
    pthread_t thread;
    append(step);
    MUST(!pthread_create(&thread, NULL, append, "thread") && !pthread_join(thread, NULL));
    pid_t child = fork();
    if (!child) _exit(!!append("child"));
    await(child);
    MUST(!system(NULL) || !system("echo shell >>out"));
    MUST(signal(SIGUSR1, note_signal) != SIG_ERR && !raise(SIGUSR1) && was_signalled);

    int parameters = open("parameters", O_RDWR);
    char *mapped = mmap(NULL, 5, PROT_READ | PROT_WRITE, MAP_SHARED, parameters, 0), digit = mapped[1] + 1;
    mapped[0]++;
    MUST(pwrite(parameters, &digit, 1, 1) == 1 && !fchmod(parameters, atoi(step) ? 0600 : 0640));

    sprintf(name, "run.%s", step);
    MUST(!mkdir(name, 0700) && !chdir(name));
    int folder = open("..", O_DIRECTORY), copy = creat("draft", 0400);
    MUST(sendfile(copy, openat(folder, "out", O_RDONLY), NULL, 1 << 20) > 0 && !ftruncate(copy, 12));
    MUST(!renameat(AT_FDCWD, "draft", folder, "latest") && !futimens(copy, NULL));

    DIR *all = opendir("..");
    for (struct dirent *entry; (entry = readdir(all));) MUST(strncmp(entry->d_name, ".dalsegno-undo-", 15));
    return 0;
}
