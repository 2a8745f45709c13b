/* The calls of dalsegno.h, which a program finds in the front end that it links. */
#include "front_end.h"

#define FORWARD(name)                                                  \
    int dalsegno_mpi_##name(word, word, word, const Caller *);         \
    int dalsegno_##name(word first, word second, word third) {         \
        return dalsegno_mpi_##name(first, second, third, &c_caller);   \
    }

FORWARD(protect)
FORWARD(protect_file)
FORWARD(restore)
FORWARD(restore_bytes)
FORWARD(checkpoint)
FORWARD(checkpoint_bytes)
FORWARD(checkpoint_due)

const char *dalsegno_mpi_last_error(void);
const char *dalsegno_last_error(void) { return dalsegno_mpi_last_error(); }
