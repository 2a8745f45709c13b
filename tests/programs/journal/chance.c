/* Values that differ from run to run, in messages. */
#include "case.h"

#include <sys/random.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

static void tell_file(const char *path, size_t length) {
    char bytes[4096] = {0};
    FILE *file = fopen(path, "r");
    MUST(file && fread(bytes, 1, length, file) > 0 && !fclose(file));
    tell(bytes, length);
}

static void random_seed(void) {
    EACH_STEP {
        uint64_t seeds[2];
        MUST(getrandom(seeds, 8, 0) == 8 && !getentropy(seeds + 1, 8));
        TELL(seeds);
    }
}

static void random_device(void) {
    int fd = open("/dev/urandom", O_RDONLY);
    EACH_STEP {
        uint64_t seed;
        MUST(read(fd, &seed, sizeof seed) == sizeof seed);
        TELL(seed);
        tell_file("/dev/urandom", 16);
    }
}

static uint64_t from_the_library(void) {
    uint64_t value;
#if __GLIBC_PREREQ(2, 36)
    arc4random_buf(&value, sizeof value);
    value ^= arc4random() + arc4random_uniform(1000);
#else
    MUST(!getentropy(&value, sizeof value));
#endif
    return value;
}

static void library_generator(void) {
    EACH_STEP {
        uint64_t value = from_the_library();
        TELL(value);
    }
}

static void prints_its_draws(void) {
    EACH_STEP printf("%d: %016lx\n", rank, (unsigned long)from_the_library());
}

static void process_id(void) {
    pid_t first = getpid();
    EACH_STEP {
        pid_t ids[] = {getpid(), gettid(), getppid(), getpgrp()};
        MUST(ids[0] == first && ids[1] == first);
        TELL(ids);
    }
}

static void host_name(void) {
    EACH_STEP {
        char host[256] = {0}, processor[MPI_MAX_PROCESSOR_NAME] = {0};
        struct utsname system;
        int length;
        MUST(!gethostname(host, sizeof host) && !uname(&system));
        MPI_Get_processor_name(processor, &length);
        TELL(host), TELL(processor), TELL(system);
    }
}

static void figures_from_proc(void) {
    EACH_STEP {
        tell_file("/proc/self/statm", 64);
        tell_file("/proc/self/stat", 512);
        tell_file(text("/proc/%d/status", getpid()), 2048);
        tell_file("/proc/meminfo", 256);
    }
}

static void resource_usage(void) {
    EACH_STEP {
        struct rusage usage;
        struct sysinfo machine;
        MUST(!getrusage(RUSAGE_SELF, &usage) && !sysinfo(&machine));
        TELL(usage), TELL(machine.freeram);
    }
}

static void pointers(void) {
    EACH_STEP {
        /* The large block is a mapping of its own. */
        void *small = malloc(24 + step), *large = malloc(MIB << step % 4);
        void *places[] = {&step, &told, (void *)pointers, stdout, &errno, small, large};
        TELL(places);
        if (step % 2) free(small), free(large);
    }
}

struct padded {
    char kind;
    double value;
};

static void padding(void) {
    EACH_STEP {
        free(malloc(16));
        struct padded *record = malloc(sizeof *record);
        record->kind = 1, record->value = step;
        TELL(*record);
        free(record);
    }
}

/* Something for the library to leave traces of: wildcards, polls, a large message, a file and a clock. */
static void busy_the_library(int step) {
    static char out[200000], in[sizeof out];
    MPI_Request request;
    MPI_Irecv(in, sizeof in, MPI_CHAR, MPI_ANY_SOURCE, step, WORLD, &request);
    MPI_Send(out, step % 10 ? 8 : sizeof out, MPI_CHAR, (rank + 1) % size, step, WORLD);
    for (int arrived = 0; !arrived;) MPI_Test(&request, &arrived, MPI_STATUS_IGNORE);
    put(text("log.%d", rank), "a", step);
    MPI_Wtime();
}

/* Hides from the compiler that the bytes were never written. */
static void *unwritten(void *bytes) {
    __asm__ volatile("" : "+r"(bytes) : : "memory");
    return bytes;
}

static void uninitialised_heap(void) {
    EACH_STEP {
        busy_the_library(step);
        for (size_t length = 24; length < 20000; length *= 3) {
            void *block = malloc(length);
            tell(unwritten(block), length);
            free(block);
        }
    }
}

__attribute__((noinline)) static void tell_the_stack(void) {
    char stack[16384];
    tell(unwritten(stack), sizeof stack);
}

static void uninitialised_stack(void) {
    EACH_STEP errno = EDOM, busy_the_library(step), MUST(errno == EDOM), tell_the_stack();
}

/* No message follows the readings, so only the file depends on them. */
static void clock_in_a_tight_loop(void) {
    long sum = 0;
    EACH_STEP for (int i = 0; !rank && i < 2000; i++) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        if (i % 500 == 0) put("readings", "a", now.tv_nsec), sum += now.tv_nsec;
        if (step == FATAL_STEP && i == 1700) die_once();
    }
    MUST(rank || (get("readings") == sum && !remove("readings")));
}

int main(int argc, char **argv) {
    start();
    CASE(random_seed);
    CASE(random_device);
    CASE(library_generator);
    CASE(prints_its_draws);
    CASE(process_id);
    CASE(host_name);
    CASE(figures_from_proc);
    CASE(resource_usage);
    CASE(pointers);
    CASE(padding);
    CASE(uninitialised_heap);
    CASE(uninitialised_stack);
    CASE(clock_in_a_tight_loop);
    return finish();
}
