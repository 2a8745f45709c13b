! `use mpi_f08`: typed handles, and array sections as buffers.
module operations
  use, intrinsic :: iso_c_binding, only: c_ptr, c_f_pointer
  use mpi_f08
  implicit none
contains
  subroutine keep_first(in, inout, length, datatype)
    type(c_ptr), value :: in, inout
    integer :: length
    type(MPI_Datatype) :: datatype
    integer, pointer :: first(:), second(:)
    if (datatype /= MPI_INTEGER) error stop 'wrong type in an operation'
    call c_f_pointer(in, first, [length])
    call c_f_pointer(inout, second, [length])
    second = first
  end subroutine
end module

program f08_module
  use operations
  implicit none
  integer, parameter :: n = 60000
  integer, asynchronous, save :: out(2 * n), in(3, n)
  integer :: rank, ranks, left, right, provided, i, count, first
  integer(MPI_ADDRESS_KIND) :: bound
  logical :: found
  complex(kind(0d0)), volatile :: total
  type(MPI_Request) :: requests(2)
  type(MPI_Status) :: status
  type(MPI_Message) :: message
  type(MPI_Comm) :: half
  type(MPI_Op) :: op

  call MPI_Init_thread(MPI_THREAD_FUNNELED, provided)
  if (provided < MPI_THREAD_FUNNELED) error stop 'too little support for threads'
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  left = mod(rank + ranks - 1, ranks)
  right = mod(rank + 1, ranks)

  out = [(rank + 7 * i, i = 1, 2 * n)]
  in = -1
  requests = MPI_REQUEST_NULL
  if (MPI_SUBARRAYS_SUPPORTED) then
    call MPI_Irecv(in(2, :), n, MPI_INTEGER, left, 0, MPI_COMM_WORLD, requests(1))
    call MPI_Isend(out(1::2), n, MPI_INTEGER, right, 0, MPI_COMM_WORLD, requests(2))
  else
    call MPI_Sendrecv(out(1::2), n, MPI_INTEGER, right, 0, in(2, :), n, MPI_INTEGER, left, 0, MPI_COMM_WORLD, status)
  end if
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)
  if (any(in(2, :) /= out(1::2) - rank + left) .or. any(in(1::2, :) /= -1)) error stop 'wrong section'
  if (requests(1) /= MPI_REQUEST_NULL) error stop 'a request is left'

  call MPI_Isend(out, rank + 1, MPI_INTEGER, right, 5, MPI_COMM_WORLD, requests(1))
  call MPI_Mprobe(MPI_ANY_SOURCE, 5, MPI_COMM_WORLD, message, status)
  call MPI_Get_count(status, MPI_INTEGER, count)
  call MPI_Mrecv(in, count, MPI_INTEGER, message, MPI_STATUS_IGNORE)
  call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
  if (status%MPI_SOURCE /= left .or. count /= left + 1) error stop 'wrong status'
  print '(I0, A, I0, A, I0)', rank, ': received ', count, ' from ', status%MPI_SOURCE

  call MPI_Comm_split(MPI_COMM_WORLD, mod(rank, 2), -rank, half)
  total = cmplx(rank, 1, kind(total))
  call MPI_Iallreduce(MPI_IN_PLACE, total, 1, MPI_DOUBLE_COMPLEX, MPI_SUM, half, requests(1))
  call MPI_Wait(requests(1), MPI_STATUS_IGNORE)
  call MPI_Op_create(keep_first, .false., op)
  call MPI_Allreduce(rank, first, 1, MPI_INTEGER, op, half)
  if (first < ranks - 2) error stop 'wrong order of reduction'
  print '(I0, A, 2F6.1, I3)', rank, ': half', total, first

  call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, bound, found)
  if (.not. found .or. bound < 32767 .or. bound > huge(0)) error stop 'wrong bound on tags'
  call MPI_Op_free(op)
  call MPI_Comm_free(half)
  call windows_and_files()
  call MPI_Finalize()
contains
  subroutine windows_and_files()
    integer, volatile, save :: cells(4)
    integer :: back(3)
    type(MPI_Win) :: window
    type(MPI_File) :: file
    cells = -1
    call MPI_Win_create(cells, 16_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, window)
    call MPI_Win_fence(0, window)
    call MPI_Put(rank, 1, MPI_INTEGER, right, 2_MPI_ADDRESS_KIND, 1, MPI_INTEGER, window)
    call MPI_Win_fence(0, window)
    call MPI_Win_free(window)
    if (any(cells /= [-1, -1, left, -1])) error stop 'wrong window'

    call MPI_File_open(MPI_COMM_WORLD, 'numbers   ', MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, file)
    call MPI_File_set_view(file, 12_MPI_OFFSET_KIND * rank, MPI_INTEGER, MPI_INTEGER, 'native', MPI_INFO_NULL)
    call MPI_File_write_all(file, out(1:5:2), 3, MPI_INTEGER, status)
    call MPI_File_sync(file)
    call MPI_Barrier(MPI_COMM_WORLD)
    call MPI_File_sync(file)
    call MPI_File_read_at(file, 0_MPI_OFFSET_KIND, back, 3, MPI_INTEGER, status)
    call MPI_File_close(file)
    if (any(back /= out(1:5:2)) .or. file /= MPI_FILE_NULL) error stop 'wrong file'
  end subroutine
end program
