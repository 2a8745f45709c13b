/* A random program of file calls: seeded SEED ROUNDS. Every result goes into a digest, and that into all
 * that is written, printed and sent. A third of the seeds bring snapshots, and a third take checkpoints. */
#include "case.h"

#include <dalsegno.h>
#include <dirent.h>
#include <sys/file.h>

enum { DESCRIPTORS = 4, STREAMS = 2 };
enum { PLAIN, SNAPSHOTS, CHECKPOINTS };

/* A folder, and what this rank has open in it. */
struct place {
    char folder[16];
    int is_shared, fds[DESCRIPTORS];
    FILE *streams[STREAMS];
};

static struct {
    uint64_t chance, digest;
    int round;
} state;

static char bytes[20000];

static unsigned draw(unsigned below) {
    state.chance = state.chance * 6364136223846793005u + 1442695040888963407u;
    return (state.chance >> 33) % below;
}

/* Calls may fail, as long as they do in every run. */
static long note(long result) {
    long outcome = result < 0 ? -errno : result;
    state.digest = fold(state.digest, &outcome, sizeof outcome);
    return result;
}

static void note_bytes(long length) {
    if (note(length) > 0) state.digest = fold(state.digest, bytes, length);
}

/* Now and then more than stdio buffers. */
static size_t some_length(void) { return 1 + draw(draw(8) ? 80 : sizeof bytes); }

static size_t some_bytes(void) {
    size_t length = some_length();
    for (size_t i = 0; i < length; i++) bytes[i] = 'a' + (state.digest >> i % 56) % 26;
    return length;
}

static const char *some_file(struct place *place) {
    static const char *const names[] = {"a", "b", "c", "d", "e", "x/a", "x/b", "y/a"};
    return text("%s/%s", place->folder, names[draw(8)]);
}

static const char *some_folder(struct place *place) { return text("%s/%c", place->folder, "xy"[draw(2)]); }

static void on_a_descriptor(struct place *place) {
    static const int ways[] = {O_RDONLY, O_RDWR, O_RDWR | O_CREAT, O_RDWR | O_CREAT | O_TRUNC,
        O_RDWR | O_CREAT | O_EXCL, O_RDWR | O_CREAT | O_APPEND, O_WRONLY | O_CREAT | O_APPEND};
    int *fd = &place->fds[draw(DESCRIPTORS)], other = place->fds[draw(DESCRIPTORS)], way = ways[draw(7)];
    off_t offset = draw(300);
    struct stat about;
    if (*fd < 0) {
        note((*fd = open(some_file(place), way, 0644)) < 0 ? -1 : 0);
        return;
    }
    switch (draw(12)) {
    case 0: note(close(*fd)), *fd = -1; break;
    case 1: case 2: case 3: note(write(*fd, bytes, some_bytes())); break;
    case 4: note(pwrite(*fd, bytes, some_bytes(), offset)); break;
    case 5: note_bytes(read(*fd, bytes, some_length())); break;
    case 6: note_bytes(pread(*fd, bytes, some_length(), offset)); break;
    case 7: note(lseek(*fd, offset - 100, draw(3))); break;
    case 8: note(ftruncate(*fd, offset)); break;
    case 9: MUST(!fstat(*fd, &about)), note(about.st_size), note(about.st_nlink); break;
    case 10: MUST(other < 0 || dup2(other, *fd) == *fd); break;
    case 11:
        /* A rank's own descriptors contend for its files. No lock is kept from another rank. */
        note(flock(*fd, LOCK_NB | (int[]){LOCK_SH, LOCK_EX, LOCK_UN}[draw(3)]));
        if (place->is_shared) note(flock(*fd, LOCK_UN));
    }
}

static void on_a_stream(struct place *place) {
    FILE **stream = &place->streams[draw(STREAMS)];
    const char *mode = (const char *[]){"r+", "w+", "a+", "w+x"}[draw(4)];
    if (!*stream) {
        note((*stream = fopen(some_file(place), mode)) ? 0 : -1);
        return;
    }
    switch (draw(7)) {
    case 0: note(fclose(*stream)), *stream = NULL; break;
    case 1: note(fflush(*stream)); break;
    case 2: note(fwrite(bytes, 1, some_bytes(), *stream)); break;
    case 3: case 4: note(fprintf(*stream, "%lx\n", (unsigned long)state.digest)); break;
    case 5: note(fseek(*stream, 0, SEEK_END)), note(ftell(*stream)); break;
    case 6:
        note(fseek(*stream, draw(100), SEEK_SET));
        note_bytes(fread(bytes, 1, some_length(), *stream));
        note(fseek(*stream, 0, SEEK_CUR));
    }
}

static void list(const char *folder) {
    struct dirent **entries;
    int count = note(scandir(folder, &entries, NULL, alphasort));
    for (int i = 0; i < count; i++) {
        state.digest = fold(state.digest, entries[i]->d_name, strlen(entries[i]->d_name));
        free(entries[i]);
    }
    if (count >= 0) free(entries);
}

static void on_a_name(struct place *place) {
    const char *file = some_file(place), *other = some_file(place);
    const char *folder = some_folder(place), *other_folder = some_folder(place);
    struct stat about;
    switch (draw(12)) {
    case 0: case 1: note(rename(file, other)); break;
    case 2: note(link(file, other)); break;
    case 3: note(symlink(strrchr(file, '/') + 1, other)); break;
    case 4: case 5: note(unlink(file)); break;
    case 6: note(mkdir(folder, 0755)); break;
    case 7: note(draw(2) ? rmdir(folder) : rename(folder, other_folder)); break;
    case 8: note(truncate(file, draw(300))); break;
    case 9: note(stat(file, &about) ? -1 : about.st_size); break;
    case 10: list(draw(2) ? folder : place->folder); break;
    case 11: note_bytes(readlink(file, bytes, 64));
    }
}

static void work_in(struct place *place, int calls) {
    void (*kinds[])(struct place *) = {on_a_descriptor, on_a_descriptor, on_a_stream, on_a_name};
    while (calls--) kinds[draw(4)](place);
    printf("%d: round %d in %s, %016lx\n", rank, state.round, place->folder, (unsigned long)state.digest);
}

static void close_all(struct place *place) {
    for (int i = 0; i < DESCRIPTORS; place->fds[i++] = -1) MUST(place->fds[i] < 0 || !close(place->fds[i]));
    for (int i = 0; i < STREAMS; place->streams[i++] = NULL)
        MUST(!place->streams[i] || !fclose(place->streams[i]));
}

static void pass_the_digest_on(void) {
    uint64_t theirs;
    MPI_Sendrecv(&state.digest, 1, MPI_UINT64_T, (rank + 1) % size, 0, &theirs, 1, MPI_UINT64_T,
        (rank + size - 1) % size, 0, WORLD, MPI_STATUS_IGNORE);
    state.digest = fold(state.digest, &theirs, sizeof theirs);
}

/* The order of the lines is left to chance, so only their sum is kept. */
static void append_all_at_once(void) {
    for (int i = 0; i < 10; i++) put("tally", "a", 1 + 10 * rank + i);
    MPI_Barrier(WORLD);
    MUST(rank || (get("tally") == 10 * size * (10 * size + 1) / 2 && !unlink("tally")));
}

static void await_the_round(void) {
    char open[32];
    sprintf(open, "open-%d", state.round);
    raise_flag(text("reached-%d-%d", state.round, rank));
    await_flag(open);
}

int main(int argc, char **argv) {
    struct place own = {.fds = {-1, -1, -1, -1}}, shared = {"shared", 1, {-1, -1, -1, -1}};
    int seed = atoi(argv[1]), rounds = atoi(argv[2]), kind = seed % 3;
    start();
    played = 1;
    state.chance = (seed * 64 + rank + 1) * 0x9e3779b97f4a7c15u;
    sprintf(own.folder, "own.%d", rank);
    MUST(!mkdir(own.folder, 0755) && (rank || !mkdir(shared.folder, 0755)));
    int history = open(text("history.%d", rank), O_WRONLY | O_CREAT | O_TRUNC, 0644);
    if (kind == CHECKPOINTS) MUST(!dalsegno_protect(0, &state, sizeof state) && !dalsegno_restore(NULL));
    while (await_the_round(), state.round < rounds) {
        /* A checkpoint holds no open files, and closing a stream writes. */
        int closes = state.round == rounds - 1 || (kind == CHECKPOINTS && draw(2));
        if (kind == SNAPSHOTS && state.round % 4 == 1) traffic();
        for (int turn = 0; turn < size; turn++) {
            work_in(&own, 100);
            pass_the_digest_on();
            MPI_Barrier(WORLD);
            if (turn != rank) continue;
            work_in(&shared, 100);
            if (closes) close_all(&shared);
        }
        append_all_at_once();
        write_line(history, state.digest);
        state.round++;
        if (closes) close_all(&own);
        if (closes && kind == CHECKPOINTS) MUST(!dalsegno_checkpoint());
    }
    return finish();
}
