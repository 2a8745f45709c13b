/* By this the shim tells our libraries from those of the same name that another MPI has. */
const char dalsegno_front_end = 0;
