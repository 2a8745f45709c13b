// Adds up signed numbers from standard input. Each read peeks at the next one's sign. Usage: peeks WAY.
#include <dalsegno.h>
#include <mpi.h>
#include <signal.h>

#include <cwchar>
#include <iostream>
#include <string>

static bool read_number(const std::string &way, long &number) {
    if (way == "wscanf") return std::wscanf(L"%ld", &number) == 1;
    return way.find("wcin") == 0 ? bool(std::wcin >> number) : bool(std::cin >> number);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    std::string way = argv[1];
    std::ios::sync_with_stdio(way.find("unsynced") == std::string::npos);
    long sum = 0;
    int was_restored = 0;
    if (!read_number(way, sum) || dalsegno_protect(0, &sum, sizeof sum) || dalsegno_restore(&was_restored)) return 3;
    for (long number; read_number(way, number);) {
        sum += number;
        if (number == 20 && (dalsegno_checkpoint() || (!was_restored && raise(SIGKILL)))) return 3;
    }
    std::cout << "sum " << sum << std::endl;
    return MPI_Finalize();
}
