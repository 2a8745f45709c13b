/* What ordinary programs do with files and folders. */
#include "case.h"

#include <dirent.h>
#include <glob.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/uio.h>

static void in_turns(void) {
    EACH_STEP for (int turn = 0; turn < size; turn++) {
        if (turn == rank) put(text("dump.%02d", step), turn ? "a" : "w", rank);
        MPI_Barrier(WORLD);
    }
}

static void shared_log(void) {
    FILE *file = rank ? NULL : fopen("results.csv", "a");
    EACH_STEP if (file) {
        fprintf(file, "step %d\n", step), fflush(file);
        if (step == 10) wait_for_the_test();
    }
}

static void backup(void) {
    MUST(rank || !rename("out", "out.bak"));
    FILE *file = rank ? NULL : fopen("out", "w");
    EACH_STEP if (file) fprintf(file, "%d\n", step), fflush(file);
}

static void reader(void) {
    long sum = 0;
    EACH_STEP {
        if (rank == 1) put("field", "w", step);
        MPI_Barrier(WORLD);
        sum += get("field");
    }
    total(sum);
}

static void own_restart_file(void) {
    long time = rank ? 0 : get("restart");
    TELL(time);
    EACH_STEP if (++time % 10 == 0 && !rank) {
        put("restart.tmp", "w", time);
        MUST(!rename("restart.tmp", "restart"));
    }
    total(time);
}

static void new_folder(void) {
    MUST(rank || !mkdir("results", 0755));
    EACH_STEP;
}

static void first_time_only(void) {
    if (!rank && !mkdir("results", 0755)) puts("created results/");
    EACH_STEP;
    if (!rank) puts("the answer is 42");
}

static void reopened_stdout(void) {
    MUST(rank || freopen("log", "a", stdout));
    EACH_STEP if (!rank) printf("%d\n", step), fflush(stdout);
}

/* The bytes in the buffer at the death have reached no file. */
static void buffered_appends(void) {
    FILE *file = rank ? NULL : fopen("log", "a");
    EACH_STEP if (file) fprintf(file, "%999d\n", step);
}

static void listings(void) {
    MUST(rank || !mkdir("frames", 0755));
    EACH_STEP if (!rank) {
        glob_t found;
        int entries = 0;
        DIR *folder = opendir("frames");
        while (readdir(folder)) entries++;
        closedir(folder);
        put(text("frames/%03d", step), "w", entries);
        MUST(!glob("frames/*", 0, NULL, &found));
        printf("%d entries, from %s\n", entries, found.gl_pathv[0]);
        MUST(step % 3 || !remove(found.gl_pathv[0]));
        globfree(&found);
    }
}

/* The listing is half read at the death, and each entry must come once. */
static void listing_left_open(void) {
    enum { EACH = 10 };
    long sum = 0;
    MUST(rank || !mkdir("many", 0755));
    for (int i = 0; !rank && i < EACH * STEPS; i++) put(text("many/%0200d", i), "w", i);
    DIR *folder = rank ? NULL : opendir("many");
    EACH_STEP for (int seen = 0; folder && seen < EACH;) {
        struct dirent *entry = readdir(folder);
        MUST(entry);
        if (entry->d_name[0] != '.') sum += atol(entry->d_name), seen++;
    }
    total(sum);
}

static void working_folder(void) {
    int top = open(".", O_RDONLY | O_DIRECTORY);
    EACH_STEP if (!rank) {
        char here[PATH_MAX];
        if (step % 10 == 0) MUST(!fchdir(top));
        if (step % 2 == 0) MUST(!mkdir(text("in-%d", step), 0755) && !chdir(text("in-%d", step)));
        put("notes", "a", step);
        MUST(getcwd(here, sizeof here));
        puts(strrchr(here, '/'));
    }
}

static void relative_to_a_folder(void) {
    MUST(rank || !mkdir("results", 0755));
    int folder = rank ? -1 : open("results", O_RDONLY | O_DIRECTORY);
    EACH_STEP if (!rank) {
        int fd = openat(folder, "next", O_WRONLY | O_CREAT | O_EXCL, 0644);
        write_line(fd, step);
        MUST(!close(fd) && !renameat(folder, "next", folder, text("%d", step)));
        MUST(step % 4 != 3 || !unlinkat(folder, text("%d", step - 2), 0));
    }
}

/* Copies share an offset, and keep their numbers and flags. */
static void duplicates(void) {
    int first = open(text("log.%d", rank), O_WRONLY | O_CREAT | O_TRUNC, 0644);
    int copies[] = {dup(first), dup2(first, 77), fcntl(first, F_DUPFD_CLOEXEC, 90)};
    close(first);
    EACH_STEP write_line(copies[step % 3], step);
    MUST(fcntl(copies[1], F_GETFD) == 0 && fcntl(copies[2], F_GETFD) == FD_CLOEXEC);
    total(lseek(copies[0], 0, SEEK_CUR));
}

static void stdout_diverted_and_back(void) {
    int terminal = dup(1);
    EACH_STEP if (!rank) {
        if (step % 8 == 2) {
            int fd = open("log", O_WRONLY | O_CREAT | O_APPEND, 0644);
            MUST(dup2(fd, 1) == 1 && !close(fd));
        }
        if (step % 8 == 6) MUST(dup2(terminal, 1) == 1);
        printf("%d\n", step);
    }
    MUST(dup2(terminal, 1) == 1);
}

static void truncations(void) {
    int fd = open(text("ring.%d", rank), O_RDWR | O_CREAT, 0644);
    EACH_STEP {
        struct stat about;
        MUST(lseek(fd, 0, SEEK_END) >= 0);
        write_line(fd, 1000 + step);
        MUST(!fstat(fd, &about));
        if (step % 7 == 0) MUST(!ftruncate(fd, about.st_size / 2));
        if (step % 11 == 0) MUST(!truncate(text("ring.%d", rank), about.st_size + 3));
        if (step % 13 == 0) MUST(!posix_fallocate(fd, about.st_size, 9));
        if (!rank) printf("%ld bytes\n", (long)about.st_size);
    }
}

static void copies_in_the_kernel(void) {
    int sent = rank ? -1 : open("sent", O_WRONLY | O_CREAT, 0644);
    int copied = rank ? -1 : open("copied", O_WRONLY | O_CREAT, 0644);
    EACH_STEP if (!rank) {
        put("part", "w", 1000 + step);
        int part = open("part", O_RDONLY);
        MUST(sendfile(sent, part, NULL, 2) == 2 && copy_file_range(part, NULL, copied, NULL, 9, 0) == 3);
        MUST(!close(part) && !unlink("part"));
    }
}

static void vectors(void) {
    int fd = open(text("log.%d", rank), O_RDWR | O_CREAT | O_APPEND, 0644);
    EACH_STEP {
        int before[2] = {0};
        struct iovec in[] = {{before, 4}, {before + 1, 4}}, out[] = {{&step, 4}, {before, 4}};
        MUST(preadv(fd, in, 2, step ? 8 * (step - 1) : 0) == (step ? 8 : 0) && writev(fd, out, 2) == 8);
        TELL(before);
    }
}

static void links_and_modes(void) {
    EACH_STEP if (!rank) {
        char target[32] = "none";
        struct stat about;
        put(text("state.%d", step), "wx", step);
        MUST(readlink("latest", target, sizeof target - 1) > 0 || !step);
        MUST(!symlink(text("state.%d", step), "next") && !rename("next", "latest"));
        MUST(!link(text("state.%d", step / 2), text("kept.%d", step)));
        MUST(!stat(text("state.%d", step / 2), &about) && !chmod("out", 0600 | step));
        printf("after %s, %d links\n", target, (int)about.st_nlink);
    }
}

static void file_times(void) {
    EACH_STEP {
        struct stat about = {0};
        if (!rank) put("log", "a", step), MUST(!stat("log", &about));
        TELL(about);
    }
}

static void temporary_names(void) {
    EACH_STEP {
        char name[] = "part-XXXXXX";
        if (!rank) {
            int fd = mkstemp(name);
            write_line(fd, step);
            MUST(!close(fd) && !rename(name, text("part.%d", step)));
        }
        TELL(name);
    }
}

static void errors(void) {
    EACH_STEP if (!rank) {
        int missing = open(text("later.%d", step), O_RDONLY) < 0 ? errno : 0;
        put(text("later.%d", step), "w", step);
        MUST(missing == ENOENT && mkdir("out", 0755) && errno == EEXIST);
    }
}

static void mapped_input(void) {
    int fd = open("out", O_RDONLY);
    char *input = mmap(NULL, 8, PROT_READ, MAP_PRIVATE, fd, 0);
    MUST(input != MAP_FAILED && !close(fd));
    EACH_STEP if (!rank) printf("%c\n", input[step % 8]);
}

static void by_number(void) {
    EACH_STEP if (!rank) {
        int fd = syscall(SYS_openat, AT_FDCWD, "log", O_WRONLY | O_CREAT | O_APPEND, 0644);
        MUST(syscall(SYS_write, fd, "line\n", 5) == 5 && !syscall(SYS_close, fd));
        MUST(!syscall(SYS_mkdirat, AT_FDCWD, text("%d", step), 0755));
    }
}

int main(int argc, char **argv) {
    start();
    CASE(in_turns);
    CASE(shared_log);
    CASE(backup);
    CASE(reader);
    CASE(own_restart_file);
    CASE(new_folder);
    CASE(first_time_only);
    CASE(reopened_stdout);
    CASE(buffered_appends);
    CASE(listings);
    CASE(listing_left_open);
    CASE(working_folder);
    CASE(relative_to_a_folder);
    CASE(duplicates);
    CASE(stdout_diverted_and_back);
    CASE(truncations);
    CASE(copies_in_the_kernel);
    CASE(vectors);
    CASE(links_and_modes);
    CASE(file_times);
    CASE(temporary_names);
    CASE(errors);
    CASE(mapped_input);
    CASE(by_number);
    return finish();
}
