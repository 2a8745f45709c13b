! Array sections in every kind of call. MPICH's own library takes them only in some.
program sections
  use mpi_f08
  implicit none
  integer, parameter :: n = 50000
  integer, asynchronous, save :: out(n, 3), in(2, n, 2)
  integer :: rank, ranks, left, right, step, i, index
  type(MPI_Request) :: requests(2)
  type(MPI_Datatype) :: alternate
  class(*), allocatable :: anything, other
  logical :: done

  call MPI_Init()
  call MPI_Comm_rank(comm=MPI_COMM_WORLD, rank=rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  left = mod(rank + ranks - 1, ranks)
  right = mod(rank + 1, ranks)
  out = reshape([(rank + 10 * i, i = 1, 3 * n)], shape(out))

  ! A persistent request reads its section at each start.
  in = -1
  call MPI_Recv_init(in(1, :, :), 2 * n, MPI_INTEGER, left, 0, MPI_COMM_WORLD, requests(1))
  call MPI_Send_init(out(n:1:-1, 1:3:2), 2 * n, MPI_INTEGER, right, 0, MPI_COMM_WORLD, requests(2))
  do step = 1, 4
    out = out + 1
    call MPI_Startall(2, requests)
    call MPI_Waitall(count=2, array_of_requests=requests, array_of_statuses=MPI_STATUSES_IGNORE)
    if (any(in(1, :, :) /= out(n:1:-1, 1:3:2) - rank + left) .or. any(in(2, :, :) /= -1)) error stop 'persistent'
  end do
  call MPI_Request_free(requests(1))
  call MPI_Request_free(requests(2))

  ! What a receive leaves alone stays the program's, and a freed send still goes.
  call MPI_Type_vector(2, 1, 2, MPI_INTEGER, alternate)
  call MPI_Type_commit(alternate)
  call MPI_Irecv(in(2, 1:4, 1), 1, alternate, left, 1, MPI_COMM_WORLD, requests(1))
  in(2, 2, 1) = 99
  call MPI_Isend(out(1, :), 2, MPI_INTEGER, right, 1, MPI_COMM_WORLD, requests(2))
  call MPI_Request_free(requests(2))
  done = .false.
  do while (.not. done)
    call MPI_Testany(2, requests, index, done, MPI_STATUS_IGNORE)
  end do
  if (index /= 1 .or. any(in(2, 1:4, 1) /= [out(1, 1) - rank + left, 99, out(1, 2) - rank + left, -1])) error stop 'part'

  in = 1
  call MPI_Iallreduce(MPI_IN_PLACE, in(2, ::2, :), n, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, requests(1))
  call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
  call MPI_F_sync_reg(in)
  if (any(in(2, ::2, :) /= ranks) .or. sum(in) /= 3 * n + n * ranks) error stop 'reduction'
  call MPI_Allgather(out(2, :), 3_MPI_COUNT_KIND, MPI_INTEGER, in(1, :, 1), 3_MPI_COUNT_KIND, MPI_INTEGER, MPI_COMM_WORLD)
  if (any(in(1, :3, 1) /= out(2, :) - rank) .or. in(1, 3 * ranks + 1, 1) /= 1) error stop 'gather'

  ! The elements of a section count as if they were contiguous, so these are too many.
  call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN)
  call MPI_Bcast(out(1, 1:2), 1, alternate, 0, MPI_COMM_WORLD, index)
  call MPI_Allgatherv(rank, 1, MPI_INTEGER, out(1, :), [(1, i = 1, ranks)], [(3 + i, i = 1, ranks)], MPI_INTEGER, &
                      MPI_COMM_WORLD, step)
  if (index /= MPI_ERR_COUNT .or. step /= MPI_ERR_COUNT .or. MPI_COMM_WORLD == 0) error stop 'overrun'

  anything = alternate
  other = MPI_COMM_WORLD
  if (storage_size(anything) /= 32 .or. same_type_as(anything, other)) error stop 'wrong type of a handle'
  print '(I0, A)', rank, ': sections passed'
  call MPI_Finalize()
end program
