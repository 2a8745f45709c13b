/* What is particular to the MPI 5 standard's binary interface. */
#include "front_end.h"

Caller callers[LANGUAGES] = {
    [FROM_C] = {.abi = STANDARD, .in_place = (void *)1, .unweighted = (void *)10, .weights_empty = (void *)11},
};
ALIAS(dalsegno_callers, callers);
