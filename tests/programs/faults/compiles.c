/* Each rank compiles a function, loads it and removes its file. Rank 1 then dies. */
#include "../stage.h"

#include <dlfcn.h>

int main(void) {
    char name[32], command[128];
    start_stage();
    sprintf(name, "./made-%d.so", rank);
    sprintf(command, "echo 'int answer(void) { return %d; }' | cc -shared -o %s -xc -", 40 + rank, name);
    EQUAL(system(command), 0);
    int (*answer)(void) = dlsym(dlopen(name, RTLD_NOW), "answer");
    CHECK(answer && !unlink(name));
    MPI_Barrier(WORLD);
    if (rank == 1) die_in_life(0);
    MPI_Barrier(WORLD);
    show("%d", answer());
    return MPI_Finalize();
}
