/* A child that has to be traced. TOOL names it. */
#include "case.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static void await(pid_t child) {
    int status;
    MUST(wait(&status) == child && status == 0 && wait(NULL) < 0);
}

static void spawned(void) {
    EACH_STEP if (!rank && step % 10 == 0) {
        pid_t child;
        MUST(!posix_spawn(&child, getenv("TOOL"), NULL, NULL, (char *[]){"tool", (char *)text("%d", step), NULL}, environ));
        await(child);
    }
}

static void through_a_shell(void) {
    EACH_STEP if (!rank && step % 10 == 0) MUST(!system(text("\"$TOOL\" %d && echo after >>out", step)));
}

static void without_the_preload(void) {
    EACH_STEP if (!rank && step % 10 == 0) MUST(!system(text("env -u LD_PRELOAD sh -c 'echo %d >>out'", step)));
}

/* The shell has ended by the time that `env` runs. */
static void orphaned(void) {
    const char *work = "env -u LD_PRELOAD sh -c 'echo orphan >>out; mkdir $FLAGS/written'";
    if (!rank) {
        rmdir(flag("written")), rmdir(flag("ended"));
        MUST(!system(text("(until [ -e $FLAGS/ended ]; do sleep .01; done; exec %s) &", work)));
        raise_flag("ended"), await_flag("written");
    }
    EACH_STEP;
}

static void reads_the_input(void) {
    MUST(rank || !system("\"$TOOL\""));
    EACH_STEP;
    MUST(rank || getchar() == 'b');
}

static void where_tracing_is_denied(void) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_ptrace, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    MUST(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}));
    spawned();
}

int main(int argc, char **argv) {
    start();
    CASE(spawned);
    CASE(through_a_shell);
    CASE(without_the_preload);
    CASE(orphaned);
    CASE(reads_the_input);
    CASE(where_tracing_is_denied);
    return finish();
}
