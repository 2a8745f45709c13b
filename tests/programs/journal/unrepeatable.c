/* What the journal cannot hold. Each case can start again on the files that it left. */
#include "case.h"

#include <dalsegno.h>
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/wait.h>

static void running_child(void) {
    FILE *child = rank ? NULL : popen("cat >>log", "w");
    EACH_STEP if (child) fprintf(child, "%d\n", step), fflush(child);
    MUST(!child || !pclose(child));
}

static sem_t asked, written;

static void *writer(void *unused) {
    int fd = open("log", O_WRONLY | O_CREAT | O_APPEND, 0644);
    for (int step = 0; step < STEPS; step++) {
        MUST(!sem_wait(&asked) && write(fd, "line\n", 5) == 5 && !sem_post(&written));
    }
    return NULL;
}

static void writing_thread(void) {
    pthread_t thread;
    sem_init(&asked, 0, 0), sem_init(&written, 0, 0);
    MUST(rank || !pthread_create(&thread, NULL, writer, NULL));
    EACH_STEP MUST(rank || (!sem_post(&asked) && !sem_wait(&written)));
    MUST(rank || !pthread_join(thread, NULL));
}

static int *map_a_counter(void) {
    int fd = open(text("counter.%d", rank), O_RDWR | O_CREAT, 0644);
    MUST(!ftruncate(fd, sizeof(int)));
    int *counter = mmap(NULL, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    MUST(counter != MAP_FAILED && !close(fd));
    return counter;
}

static void shared_mapping(void) {
    int *counter = map_a_counter();
    EACH_STEP ++*counter;
}

static void mapping_gone_before_a_checkpoint(void) {
    int step = 0;
    MUST(!dalsegno_protect(0, &step, sizeof step) && !dalsegno_restore(NULL));
    while (step < STEPS) {
        if (step == 3) {
            int *counter = map_a_counter();
            ++*counter;
            MUST(!munmap(counter, sizeof *counter));
        }
        end_step(step++);
        MUST(step % 10 || !dalsegno_checkpoint());
    }
}

static void memory_shared_with_a_child(void) {
    long *result = mmap(NULL, sizeof(long), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (!fork()) *result = 42, _exit(0);
    MUST(wait(NULL) > 0);
    EACH_STEP MUST(*result == 42);
}

/* Rank 0 counts in rank 1's segment. */
static void count_in_a_segment(key_t key) {
    int id = rank == 1 ? shmget(key, sizeof(int), IPC_CREAT | 0600) : 0;
    MPI_Bcast(&id, 1, MPI_INT, 1, WORLD);
    int *counter = shmat(id, NULL, 0);
    MPI_Barrier(WORLD);
    MUST(counter != (void *)-1 && (rank != 1 || !shmctl(id, IPC_RMID, NULL)));
    EACH_STEP *counter += !rank;
    MUST(*counter == STEPS);
}

static void private_segment(void) { count_in_a_segment(IPC_PRIVATE); }
static void segment_with_a_key(void) { count_in_a_segment(ftok(".", 1)); }

/* The test removes it, by the id in its flag. */
static void private_semaphore(void) {
    int id = rank ? 0 : semget(IPC_PRIVATE, 1, 0600);
    if (!rank) put(flag("semaphores"), "a", id);
    EACH_STEP MUST(rank || !semop(id, &(struct sembuf){0, 1, 0}, 1));
    MUST(rank || semctl(id, 0, GETVAL) == STEPS);
}

static void message_queue(void) {
    EACH_STEP if (!rank && step == 9) {
        int id = msgget(IPC_PRIVATE, 0600);
        MUST(!msgsnd(id, &(long){1}, 0, 0) && !msgctl(id, IPC_RMID, NULL));
    }
}

static void child_reads_the_input(void) {
    MUST(rank || !system("read line"));
    EACH_STEP;
}

static void mapped_file_changes(void) {
    long value = 0;
    int fd = open(text("mapped.%d", rank), O_RDWR | O_CREAT, 0644);
    MUST(write(fd, &value, sizeof value) > 0);
    volatile long *seen = mmap(NULL, sizeof value, PROT_READ, MAP_SHARED, open(text("mapped.%d", rank), O_RDONLY), 0);
    EACH_STEP MUST(*seen == value && ++value && pwrite(fd, &value, sizeof value, 0) > 0);
}

static void loaded_code_changes(void) {
    EACH_STEP if (!rank && step % 20 == 0) {
        MUST(!system(text("echo 'int step = %d;' | cc -shared -xc - -o made.so", step)));
        void *library = dlopen("./made.so", RTLD_NOW);
        MUST(library && *(int *)dlsym(library, "step") == step && !dlclose(library));
    }
}

static void socket_shared_with_a_child(void) {
    int ends[2];
    char byte;
    MUST(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    if (!fork()) _exit(write(ends[1], "x", 1) != 1);
    MUST(read(ends[0], &byte, 1) == 1 && wait(NULL) > 0);
    EACH_STEP;
}

static void *look(void *path) { return access(path, F_OK) ? NULL : path; }

static void thread_looks_for_a_file(void) {
    pthread_t thread;
    void *found;
    remove(rank ? "other" : "late");
    MUST(rank || (!pthread_create(&thread, NULL, look, "late") && !pthread_join(thread, &found) && !found));
    EACH_STEP if (!rank && step == 9) put("late", "w", 1);
}

static void child_replaces_the_working_folder(void) {
    MUST(rank || (!system("rm -rf work done; mkdir work") && !chdir("work") && !system("mv ../work ../done; mkdir ../work")));
    EACH_STEP;
}

static void child_writes_a_protected_file(void) {
    int step = 0;
    MUST(!dalsegno_protect(0, &step, sizeof step) && (rank || !dalsegno_protect_file("steps")) && !dalsegno_restore(NULL));
    while (step < STEPS) {
        MUST(rank || !system(text("echo %d >>steps", step)));
        end_step(step++);
        MUST(step % 10 || !dalsegno_checkpoint());
    }
    MUST(rank || get("steps") == STEPS * (STEPS - 1) / 2);
}

/* The other program is the one that is killed. */
static void becomes_another_program(void) {
    EACH_STEP if (!rank && step == 9 && getenv("DIE") && raise_flag("died")) execlp("sh", "sh", "-c", "kill -9 $$", NULL);
}

int main(int argc, char **argv) {
    start();
    CASE(running_child);
    CASE(writing_thread);
    CASE(shared_mapping);
    CASE(memory_shared_with_a_child);
    CASE(private_segment);
    CASE(segment_with_a_key);
    CASE(private_semaphore);
    CASE(message_queue);
    CASE(child_reads_the_input);
    CASE(mapped_file_changes);
    CASE(loaded_code_changes);
    CASE(mapping_gone_before_a_checkpoint);
    CASE(socket_shared_with_a_child);
    CASE(thread_looks_for_a_file);
    CASE(child_replaces_the_working_folder);
    CASE(child_writes_a_protected_file);
    CASE(becomes_another_program);
    return finish();
}
