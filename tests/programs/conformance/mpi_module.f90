! `use mpi`: a halo exchange on a grid, and callbacks written in Fortran.
module callbacks
  use mpi
  implicit none
  integer(MPI_ADDRESS_KIND) :: deleted = 0
  integer :: handled = MPI_SUCCESS
contains
  subroutine add_extra(comm, key, extra, value, copy, keep, ierr)
    integer :: comm, key, ierr
    integer(MPI_ADDRESS_KIND) :: extra, value, copy
    logical :: keep
    copy = value + extra
    keep = .true.
    ierr = MPI_SUCCESS
  end subroutine

  subroutine note_deletion(comm, key, value, extra, ierr)
    integer :: comm, key, ierr
    integer(MPI_ADDRESS_KIND) :: value, extra
    deleted = value
    ierr = MPI_SUCCESS
  end subroutine

  subroutine note_error(comm, code)
    integer :: comm, code, ierr
    call MPI_Error_class(code, handled, ierr)
  end subroutine
end module

program mpi_module
  use callbacks
  implicit none
  integer :: rank, ranks, ierr

  call MPI_Init(ierr)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, ierr)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierr)
  call halos()
  call attributes()
  call errors_and_sentinels()
  call MPI_Finalize(ierr)
contains
  subroutine halos()
    integer, parameter :: n = 40
    integer :: field(0:n + 1, n), grid, row, up, down, step, i, j, total
    call MPI_Cart_create(MPI_COMM_WORLD, 1, [ranks], [.true.], .false., grid, ierr)
    call MPI_Cart_shift(grid, 0, 1, up, down, ierr)
    call MPI_Type_vector(n, 1, n + 2, MPI_INTEGER, row, ierr)
    call MPI_Type_commit(row, ierr)
    field = reshape([((rank + i * j, i = 0, n + 1), j = 1, n)], shape(field))
    do step = 1, 10
      call MPI_Sendrecv(field(n, 1), 1, row, down, 0, field(0, 1), 1, row, up, 0, grid, MPI_STATUS_IGNORE, ierr)
      call MPI_Sendrecv(field(1, 1), 1, row, up, 1, field(n + 1, 1), 1, row, down, 1, grid, MPI_STATUS_IGNORE, ierr)
      if (step == 1 .and. any(field(0, :) /= [(up + n * j, j = 1, n)])) error stop 'wrong halo'
      field(1:n, :) = mod(field(0:n - 1, :) + 2 * field(2:n + 1, :), 1009)
    end do
    total = sum(field(1:n, :))
    call MPI_Allreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, grid, ierr)
    print '(I0, A, I0)', rank, ': total ', total
    call MPI_Type_free(row, ierr)
    call MPI_Comm_free(grid, ierr)
  end subroutine

  subroutine attributes()
    integer(MPI_ADDRESS_KIND), parameter :: wide = 2_MPI_ADDRESS_KIND**40, extra = 5
    integer(MPI_ADDRESS_KIND) :: value
    integer :: key, copy
    logical :: found
    call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, value, found, ierr)
    if (.not. found .or. value < 32767 .or. value > huge(0)) error stop 'wrong bound on tags'
    call MPI_Comm_create_keyval(add_extra, note_deletion, key, extra, ierr)
    call MPI_Comm_set_attr(MPI_COMM_WORLD, key, wide, ierr)
    call MPI_Comm_dup(MPI_COMM_WORLD, copy, ierr)
    call MPI_Comm_get_attr(copy, key, value, found, ierr)
    call MPI_Comm_free(copy, ierr)
    if (.not. found .or. value /= wide + extra .or. deleted /= value) error stop 'wrong attribute'
    call MPI_Type_create_keyval(MPI_TYPE_DUP_FN, MPI_TYPE_NULL_DELETE_FN, key, extra, ierr)
    call MPI_Type_set_attr(MPI_REAL, key, wide, ierr)
    call MPI_Type_dup(MPI_REAL, copy, ierr)
    call MPI_Type_get_attr(copy, key, value, found, ierr)
    call MPI_Type_free(copy, ierr)
    if (.not. found .or. value /= wide) error stop 'wrong attribute of a type'
    print '(I0, A, I0)', rank, ': attribute ', deleted
  end subroutine

  subroutine errors_and_sentinels()
    integer :: handler, ring, sources, destinations, absolute
    integer, volatile :: value
    integer(MPI_ADDRESS_KIND) :: address(1)
    logical :: weighted, all_even
    call MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, [mod(rank + ranks - 1, ranks)], MPI_UNWEIGHTED, &
                                        1, [mod(rank + 1, ranks)], MPI_UNWEIGHTED, MPI_INFO_NULL, .false., ring, ierr)
    call MPI_Dist_graph_neighbors_count(ring, sources, destinations, weighted, ierr)
    if (weighted .or. sources /= 1) error stop 'wrong graph'
    call MPI_Allreduce(mod(rank, 2) == 0, all_even, 1, MPI_LOGICAL, MPI_LAND, ring, ierr)
    if (all_even .neqv. ranks == 1) error stop 'wrong conjunction'

    value = rank + 100
    call MPI_Get_address(value, address(1), ierr)
    call MPI_Type_create_hindexed(1, [1], address, MPI_INTEGER, absolute, ierr)
    call MPI_Type_commit(absolute, ierr)
    call MPI_Bcast(MPI_BOTTOM, 1, absolute, 0, ring, ierr)
    if (value /= 100) error stop 'wrong broadcast from MPI_BOTTOM'
    call MPI_Type_free(absolute, ierr)

    call MPI_Comm_create_errhandler(note_error, handler, ierr)
    call MPI_Comm_set_errhandler(ring, handler, ierr)
    call MPI_Send(rank, 1, MPI_INTEGER, ranks, 0, ring, ierr)
    if (handled /= MPI_ERR_RANK) error stop 'wrong error'
    ! Later versions of MPICH return no error once a handler has run.
    if (ierr == MPI_SUCCESS .and. 10 * MPI_VERSION + MPI_SUBVERSION <= 40) error stop 'no error'
    call MPI_Comm_free(ring, ierr)
  end subroutine
end program
