! Files, chance and children through Fortran's run-time library. The steps are those of case.h.
program units
    use mpi_f08
    implicit none
    character(len=32) :: chosen
    integer :: rank, step, kept
    double precision :: told = 0, remembered

    call MPI_Init()
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call get_command_argument(1, chosen)
    do step = 0, 49
        select case (chosen)
        case ('appends')
            if (rank == 0) call appends()
        case ('statuses')
            if (rank == 0) call statuses()
        case ('scratch')
            if (rank == 0) call scratch()
        case ('direct_access')
            if (rank == 0) call direct_access()
        case ('commands')
            if (rank == 0 .and. mod(step, 8) == 0) call commands()
        case ('unseeded')
            call unseeded()
        case default
            error stop 'no such case'
        end select
        call end_step()
    end do
    remembered = told
    call MPI_Bcast(remembered, 1, MPI_DOUBLE_PRECISION, 0, MPI_COMM_WORLD)
    if (abs(remembered - told) > 0) error stop 'rank 0 has other values than it told'
    if (rank == 0) print '(a)', 'done'
    call MPI_Finalize()

contains

    logical function is_set(name)
        character(len=*), intent(in) :: name
        integer :: status
        call get_environment_variable(name, status=status)
        is_set = status == 0
    end function

    subroutine end_step()
        integer, save :: halo(65536) = 0
        integer :: i, unit, status
        if (step == 5) then
            do i = 1, merge(48, 0, is_set('TRAFFIC'))
                call MPI_Bcast(halo, size(halo), MPI_INTEGER, 1, MPI_COMM_WORLD)
                call MPI_Barrier(MPI_COMM_WORLD)
            end do
        end if
        call MPI_Barrier(MPI_COMM_WORLD)
        if (step /= 44 .or. rank /= 0) return
        if (.not. is_set('DIE')) return
        open (newunit=unit, file='flags/died', status='new', iostat=status)
        if (status == 0) call kill(getpid(), 9)
    end subroutine

    subroutine appends()
        integer :: unit, bytes
        open (newunit=unit, file='out', position='append')
        write (unit, *) step
        close (unit)
        inquire (file='out', size=bytes)
        print *, bytes
    end subroutine

    subroutine statuses()
        character(len=16) :: name
        integer :: unit, before
        logical :: exists
        before = 0
        inquire (file='restart', exist=exists)
        if (exists) then
            open (newunit=unit, file='restart', status='old')
            read (unit, *) before
            close (unit, status=merge('delete', 'keep  ', mod(step, 7) == 0))
        end if
        open (newunit=unit, file='restart', status='replace')
        write (unit, *) before + step
        close (unit)
        write (name, '(a, i0)') 'frame.', step
        open (newunit=unit, file=name, status='new', form='unformatted')
        write (unit) before, exists
        close (unit)
    end subroutine

    subroutine scratch()
        integer :: tally
        tally = 0
        if (step == 0) then
            open (newunit=kept, status='scratch', form='unformatted')
        else
            read (kept) tally
            backspace (kept)
        end if
        write (kept) tally + step
        flush (kept)
        rewind (kept)
        print *, tally
    end subroutine

    subroutine direct_access()
        integer :: tally
        tally = 0
        if (step == 0) open (newunit=kept, file='records', access='direct', recl=4)
        if (step >= 4) read (kept, rec=mod(step, 4) + 1) tally
        write (kept, rec=mod(step, 4) + 1) tally + step
        flush (kept)
    end subroutine

    subroutine commands()
        integer :: status
        status = -1
        call execute_command_line('echo ran >>runs; exit $(wc -l <runs)', exitstat=status)
        print *, status
    end subroutine

    subroutine unseeded()
        double precision :: value
        ! Seeds anew from the system, so that there is a draw after the snapshot too.
        if (step == 20) call random_seed()
        call random_number(value)
        call MPI_Bcast(value, 1, MPI_DOUBLE_PRECISION, 0, MPI_COMM_WORLD)
        told = told + value
    end subroutine
end program
