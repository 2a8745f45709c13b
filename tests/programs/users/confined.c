/* confined ROOT PROGRAM [ARGS]: runs a program as a strict container would. It is nobody, has no
 * capabilities, and is denied io_uring and other processes' memory. Start it as root. With OLD_KERNEL
 * set, it also lacks the system calls and the advice that came after Linux 4.18. MAY_TRACE allows ptrace. */
#define _GNU_SOURCE
#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NOBODY 65534
#define MUST(condition) ((condition) ? (void)0 : (perror("confined: " #condition), exit(125)))

static void deny(unsigned call) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    MUST(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
    MUST(syscall(call, -1L, 0L, 0L, 0L, 0L, 0L) < 0 && errno == EPERM);
}

static void deny_what_is_new(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, SYS_rseq, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_madvise, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, MADV_KEEPONFORK, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    MUST(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
    MUST(syscall(SYS_pidfd_open, getpid(), 0) < 0 && errno == ENOSYS);
    MUST(madvise(NULL, 0, MADV_KEEPONFORK + 1) < 0 && errno == EINVAL);
}

int main(int argc, char **argv) {
    const unsigned denied[] = {SYS_io_uring_setup,    SYS_io_uring_enter, SYS_io_uring_register, SYS_process_vm_readv,
                               SYS_process_vm_writev, SYS_ptrace,         SYS_pidfd_getfd};
    struct __user_cap_header_struct own = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct held[2];
    MUST(argc > 2 && chroot(argv[1]) == 0 && chdir("/tmp") == 0);
    for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++)
        MUST(prctl(PR_CAPBSET_DROP, capability) == 0);
    MUST(setgroups(0, NULL) == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
    MUST(syscall(SYS_capget, &own, held) == 0 && !held[0].permitted && !held[1].permitted);
    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    for (size_t i = 0; i < sizeof denied / sizeof *denied; i++)
        if (denied[i] != SYS_ptrace || !getenv("MAY_TRACE")) deny(denied[i]);
    if (getenv("OLD_KERNEL")) deny_what_is_new();
    MUST(execv(argv[2], argv + 2) == 0);
}
