// The C++ classes that MPI 3.0 removed, from the program's own MPI.
#include <mpi.h>

#include <cstdio>

static void keep_larger(const void *lower, void *higher, int count, const MPI::Datatype &type) {
    for (int i = 0; i < count && type == MPI::INT; i++)
        if (static_cast<const int *>(lower)[i] > static_cast<int *>(higher)[i])
            static_cast<int *>(higher)[i] = static_cast<const int *>(lower)[i];
}

int main() {
    MPI::Init();
    MPI::Intracomm comm = MPI::COMM_WORLD.Dup();
    int rank = comm.Get_rank(), mine = 10 - rank, largest = 0, error = MPI::SUCCESS;
    MPI::Op op;
    op.Init(keep_larger, true);
    comm.Allreduce(&mine, &largest, 1, MPI::INT, op);
    comm.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    try {
        comm.Send(&mine, 1, MPI::INT, comm.Get_size(), 0);
#if defined(OPEN_MPI) && !OMPI_HAVE_CXX_EXCEPTION_SUPPORT
        error = MPI::mpi_errno;
#endif
    } catch (MPI::Exception &exception) {
        error = exception.Get_error_class();
    }
    std::printf("%d: %d, %s\n", rank, largest, error == MPI::ERR_RANK ? "refused" : "not refused");
    op.Free(), comm.Free();
    MPI::Finalize();
}
