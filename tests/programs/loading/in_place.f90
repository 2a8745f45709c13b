! A plug-in with its own copy of the variable that stands for MPI_IN_PLACE.
subroutine plug_in() bind(C, name='main')
  use mpi
  implicit none
  integer :: ranks, rank, ierr
  call MPI_Init(ierr)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
  ranks = 1
  call MPI_Allreduce(MPI_IN_PLACE, ranks, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, ierr)
  print '(A, I0, A, I0)', 'rank ', rank, ' of ', ranks
  call MPI_Finalize(ierr)
end subroutine
