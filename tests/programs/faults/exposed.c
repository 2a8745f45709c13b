/* Obeys flags. At "map" rank 1 maps a file, which its journal cannot follow. At "unmap" it lets go of that, and at that
 * and at "save" all take a checkpoint. */
#define MAX_RANKS 256
#include "../stage.h"

#include <dalsegno.h>
#include <sys/mman.h>

static const char *FLAGS[] = {"map", "unmap", "save", "end"};

int main(void) {
    int obeyed = 0, restored;
    void *page = NULL;
    start_stage();
    EQUAL(dalsegno_protect(0, &obeyed, sizeof obeyed), 0);
    EQUAL(dalsegno_restore(&restored), 0);
    while (!(obeyed & 8)) {
        int raised = 0;
        for (int at = 0; at < LENGTH(FLAGS) && rank == 0; at++) raised |= is_raised(FLAGS[at]) << at;
        MPI_Bcast(&raised, 1, MPI_INT, 0, WORLD);
        int news = raised & ~obeyed;
        obeyed = raised;
        if (news & 1 && rank == 1) {
            int file = open("mapped", O_RDWR | O_CREAT, 0644);
            page = mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, file, 0);
            CHECK(page != MAP_FAILED && !close(file));
        }
        if (news & 2 && rank == 1) EQUAL(munmap(page, 4096), 0);
        if (news & 6) EQUAL(dalsegno_checkpoint(), 0);
        usleep(10000);
    }
    return MPI_Finalize();
}
