! Sends a number from the file "number", which a test changes.
module halo
    use mpi_f08
contains
    subroutine exchange(value)
        integer :: value
        call MPI_Bcast(value, 1, MPI_INTEGER, 1, MPI_COMM_WORLD)
    end subroutine
end module

program diverges
    use halo
    integer :: value, file
    call MPI_Init()
    open(newunit=file, file="changing/number", status="old")
    read(file, *) value
    call exchange(value)
    call MPI_Finalize()
end program
