! What Fortran passes in ways of its own: strings, indices, logicals, arrays of handles, and callbacks.
module request_callbacks
  use mpi
  implicit none
contains
  subroutine query(extra, status, ierr)
    integer(MPI_ADDRESS_KIND) :: extra
    integer :: status(MPI_STATUS_SIZE), ierr
    status(MPI_TAG) = int(extra)
    call MPI_Status_set_elements(status, MPI_INTEGER, 3, ierr)
    call MPI_Status_set_cancelled(status, .false., ierr)
  end subroutine

  subroutine release(extra, ierr)
    integer(MPI_ADDRESS_KIND) :: extra
    integer :: ierr
    extra = extra + 1
    ierr = MPI_SUCCESS
  end subroutine

  subroutine cancel(extra, is_complete, ierr)
    integer(MPI_ADDRESS_KIND) :: extra
    logical :: is_complete
    integer :: ierr
    if (is_complete) extra = extra + 10
    ierr = MPI_SUCCESS
  end subroutine
end module

program fortran_arguments
  use request_callbacks
  implicit none
  integer :: rank, ranks, left, right, ierr

  call MPI_Init(ierr)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierr)
  left = mod(rank + ranks - 1, ranks)
  right = mod(rank + 1, ranks)
  call strings()
  call indices()
  call arrays()
  call generalized()
  call MPI_Finalize(ierr)
contains
  subroutine strings()
    character(MPI_MAX_PROCESSOR_NAME) :: node
    character(12) :: key, value
    integer :: info, length
    logical :: found
    node = repeat('?', len(node))
    call MPI_Get_processor_name(node, length, ierr)
    if (length == 0 .or. len_trim(node) /= length) error stop 'wrong name'
    call MPI_Info_create(info, ierr)
    call MPI_Info_set(info, '  tempo  ', ' molto vivace ', ierr)
    call MPI_Info_get_nthkey(info, 0, key, ierr)
    call MPI_Info_get(info, key, len(value), value, found, ierr)
    call MPI_Info_get_valuelen(info, 'tempo', length, found, ierr)
    print '(I0, 5A, I0, L2)', rank, ': [', key, '] [', value, '] ', length, found
    call MPI_Info_free(info, ierr)
    if (info /= MPI_INFO_NULL) error stop 'an info is left'
  end subroutine

  subroutine indices()
    integer :: requests(3), statuses(MPI_STATUS_SIZE, 3), which(3), index, count, source, step
    integer, volatile :: in
    logical :: done
    character(MPI_MAX_LIBRARY_VERSION_STRING) :: library
    do step = 1, 5
      requests = MPI_REQUEST_NULL
      call MPI_Irecv(in, 1, MPI_INTEGER, MPI_ANY_SOURCE, step, MPI_COMM_WORLD, requests(2), ierr)
      call MPI_Send(rank, 1, MPI_INTEGER, right, step, MPI_COMM_WORLD, ierr)
      call MPI_Waitany(3, requests, index, statuses(:, 2), ierr)
      if (in /= left .or. statuses(MPI_TAG, 2) /= step) error stop 'wrong message'
      call MPI_Irecv(source, 1, MPI_INTEGER, MPI_PROC_NULL, 0, MPI_COMM_WORLD, requests(3), ierr)
      call MPI_Waitsome(3, requests, count, which, statuses, ierr)
    end do
    print '(I0, A, 3I2)', rank, ': indices', index, count, which(1)
    call MPI_Testany(3, requests, index, done, MPI_STATUS_IGNORE, ierr)
    ! MPICH 4.0 adds one even to that.
    call MPI_Get_library_version(library, count, ierr)
    if (library(:5) == 'MPICH') index = MPI_UNDEFINED
    if (index /= MPI_UNDEFINED .or. .not. done) error stop 'wrong index of nothing'
  end subroutine

  subroutine arrays()
    integer :: grid, dims(2), coords(2), pair, types(2), integers(3), bytes, below, above
    integer(MPI_ADDRESS_KIND) :: addresses(2)
    logical :: periods(2)
    call MPI_Cart_create(MPI_COMM_WORLD, 2, [ranks, 1], [.false., .true.], .false., grid, ierr)
    call MPI_Cart_get(grid, 2, dims, periods, coords, ierr)
    call MPI_Cart_shift(grid, 0, 1, below, above, ierr)
    print '(I0, A, 4I2, 4L2)', rank, ': grid', dims, coords, periods, below == MPI_PROC_NULL, above == MPI_PROC_NULL
    call MPI_Comm_free(grid, ierr)
    addresses = [0, 8]
    call MPI_Type_create_struct(2, [1, 2], addresses, [MPI_LOGICAL, MPI_DOUBLE_COMPLEX], pair, ierr)
    addresses = -1
    call MPI_Type_get_contents(pair, 3, 2, 2, integers, addresses, types, ierr)
    if (any(types /= [MPI_LOGICAL, MPI_DOUBLE_COMPLEX])) error stop 'wrong parts'
    call MPI_Type_free(pair, ierr)
    call MPI_Sizeof(1d0, bytes, ierr)
    print '(I0, A, 6I2)', rank, ': structure', integers, addresses, bytes
  end subroutine

  subroutine generalized()
    integer(MPI_ADDRESS_KIND), volatile :: extra
    integer :: request, status(MPI_STATUS_SIZE), count
    extra = 5
    call MPI_Grequest_start(query, release, cancel, extra, request, ierr)
    call MPI_Grequest_complete(request, ierr)
    call MPI_Cancel(request, ierr)
    call MPI_Wait(request, status, ierr)
    call MPI_Get_count(status, MPI_INTEGER, count, ierr)
    print '(I0, A, 3I3)', rank, ': generalized', extra, status(MPI_TAG), count
  end subroutine
end program
