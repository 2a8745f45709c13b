/* Deaths of rank 0 that no message tells of. */
#include "case.h"

/* More often than --max-restarts allows without progress, and each time a line further. */
static void while_writing(void) {
    for (int line = 0; line < 6 && !rank; line++) {
        put("lines", "a", line);
        if (getenv("DIE")) raise_flag("died");
        if (getenv("DIE") && raise_flag(text("died-%d", line))) raise(SIGKILL);
    }
}

static void at_the_same_line(void) {
    if (!rank) put("lines", "a", 0), raise_flag("died"), raise(SIGKILL);
}

static void before_joining(void) {}

int main(int argc, char **argv) {
    rank = atoi(getenv("DALSEGNO_RANK"));
    if (!strcmp(argv[1], "before_joining")) die_once();
    if (!strcmp(argv[1], "never_joining")) wait_for_the_test();
    start();
    CASE(while_writing);
    CASE(at_the_same_line);
    CASE(before_joining);
    return finish();
}
