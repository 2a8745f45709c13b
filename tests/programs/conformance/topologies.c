/* Cartesian, graph and distributed graph topologies, and their neighbourhood collectives. */
#include "../check.h"

enum { MOST = 2 * MAX_RANKS };

static int kind_of(MPI_Comm comm) {
    int kind;
    MPI_Topo_test(comm, &kind);
    return kind;
}

static void balanced_dimensions(void) {
    const int nodes[] = {1, 6, 7, 12, 16, 36, 60, 72, 360, 1024, 4096};
    for (int i = 0; rank == 0 && i < LENGTH(nodes); i++) {
        int two[2] = {0}, three[3] = {0};
        MPI_Dims_create(nodes[i], 2, two);
        MPI_Dims_create(nodes[i], 3, three);
        CHECK(two[0] * two[1] == nodes[i] && three[0] * three[1] * three[2] == nodes[i]);
        show("%d = %d x %d = %d x %d x %d", nodes[i], two[0], two[1], three[0], three[1], three[2]);
    }
    int fixed[3] = {0, 3, 0};
    MPI_Dims_create(24, 3, fixed);
    CHECK(fixed[0] == 4 && fixed[1] == 3 && fixed[2] == 2);
}

/* Runs every neighbourhood collective. Block i must come from block `slots[i]` of `sources[i]`. */
static void exchange(MPI_Comm comm, int in_degree, const int *sources, const int *slots, int out_degree) {
    int own, out[2 * MOST], in[3 * MOST], twos[MOST], out_places[MOST], in_places[MOST];
    MPI_Aint out_offsets[MOST], in_offsets[MOST];
    MPI_Datatype ints[MOST];
    MPI_Comm_rank(comm, &own);
    for (int i = 0; i < MOST; i++) {
        twos[i] = 2, ints[i] = MPI_INT, out_places[i] = 2 * i, in_places[i] = 3 * (MOST - 1 - i);
        out_offsets[i] = out_places[i] * sizeof(int), in_offsets[i] = in_places[i] * sizeof(int);
    }
    fill(out, out_degree ? 2 * out_degree : 2, own);
    /* MPICH 4.0's w form mixes up the two degrees. */
    int uneven = in_degree != out_degree;
    MPI_Allreduce(MPI_IN_PLACE, &uneven, 1, MPI_INT, MPI_LOR, comm);
    for (int trial = 0; trial < (uneven && is_native() ? 8 : 10); trial++) {
        int nonblocking = trial % 2, form = trial / 2;
        for (int i = 0; i < LENGTH(in); i++) in[i] = UNTOUCHED;
        if (form == 0) EITHER(MPI_Neighbor_allgather, MPI_Ineighbor_allgather, out, 2, MPI_INT, in, 2, MPI_INT, comm);
        if (form == 1) EITHER(MPI_Neighbor_alltoall, MPI_Ineighbor_alltoall, out, 2, MPI_INT, in, 2, MPI_INT, comm);
        if (form == 2)
            EITHER(MPI_Neighbor_allgatherv, MPI_Ineighbor_allgatherv, out, 2, MPI_INT, in, twos, in_places, MPI_INT,
                   comm);
        if (form == 3)
            EITHER(MPI_Neighbor_alltoallv, MPI_Ineighbor_alltoallv, out, twos, out_places, MPI_INT, in, twos,
                   in_places, MPI_INT, comm);
        if (form == 4)
            EITHER(MPI_Neighbor_alltoallw, MPI_Ineighbor_alltoallw, out, twos, out_offsets, ints, in, twos,
                   in_offsets, ints, comm);
        for (int i = 0; i < in_degree; i++) {
            int *block = in + (form < 2 ? 2 * i : in_places[i]), first = form == 0 || form == 2 ? 0 : 2 * slots[i];
            for (int k = 0; k < 2 && sources[i] != MPI_PROC_NULL; k++) {
                EQUAL(block[k], pattern(sources[i], first + k));
                block[k] = UNTOUCHED;
            }
        }
        for (int i = 0; i < LENGTH(in); i++) EQUAL(in[i], UNTOUCHED);
    }
}

static void cartesian(void) {
    int dimensions[2] = {0}, periods[2] = {0, 1}, found[2], found_periods[2], place[2], again[2], count, other;
    MPI_Comm grid, copy, row, point;
    MPI_Dims_create(size, 2, dimensions);
    MPI_Cart_create(WORLD, 2, dimensions, periods, 0, &grid);
    MPI_Comm_dup(grid, &copy);
    CHECK(kind_of(WORLD) == MPI_UNDEFINED && kind_of(copy) == MPI_CART);
    MPI_Cartdim_get(copy, &count);
    MPI_Cart_get(copy, 2, found, found_periods, place);
    CHECK(count == 2 && !memcmp(found, dimensions, sizeof found) && !found_periods[0] && found_periods[1]);
    MPI_Cart_coords(grid, rank, 2, again);
    CHECK(place[0] * dimensions[1] + place[1] == rank && !memcmp(place, again, sizeof place));
    MPI_Cart_rank(grid, (int[]){place[0], place[1] - 3 * dimensions[1]}, &other);
    EQUAL(other, rank);
    for (int trial = 0; trial < 8; trial++) {
        int from, to, step = (int[]){1, -1, 0, 7}[trial / 2];
        MPI_Cart_shift(grid, trial % 2, step, &from, &to);
        show("shift by %d along %d: from %d to %d", step, trial % 2, from, to);
    }
    MPI_Cart_sub(grid, (int[]){1, 0}, &row);
    MPI_Cart_get(row, 1, found, found_periods, again);
    MPI_Comm_rank(row, &other);
    CHECK(found[0] == dimensions[0] && !found_periods[0] && again[0] == place[0] && other == place[0]);
    MPI_Allreduce(&place[1], &other, 1, MPI_INT, MPI_SUM, row);
    EQUAL(other, place[1] * dimensions[0]);
    MPI_Comm_split(grid, 0, 0, &point);
    EQUAL(kind_of(point), MPI_UNDEFINED);
    MPI_Comm_free(&point), MPI_Comm_free(&row), MPI_Comm_free(&copy), MPI_Comm_free(&grid);

    int fewer = size > 1 ? size - 1 : 1;
    MPI_Cart_map(WORLD, 1, &fewer, periods, &other);
    if (!(IS_OPEN_MPI && is_native())) EQUAL(other == MPI_UNDEFINED, rank >= fewer);
    MPI_Cart_create(WORLD, 1, &fewer, periods, 1, &grid);
    EQUAL(grid == MPI_COMM_NULL, rank >= fewer);
    if (grid != MPI_COMM_NULL) MPI_Comm_free(&grid);
}

static void cartesian_neighbours(void) {
    /* MPI 3.1 leaves open which block goes where if both neighbours are one rank. */
    int dimensions[2] = {size, 1}, periods[2] = {size > 2, 0}, sources[4];
    MPI_Comm grid;
    MPI_Cart_create(WORLD, 2, dimensions, periods, 0, &grid);
    for (int axis = 0; axis < 2; axis++) MPI_Cart_shift(grid, axis, 1, &sources[2 * axis], &sources[2 * axis + 1]);
    exchange(grid, 4, sources, (int[]){1, 0, 3, 2}, 4);
    MPI_Comm_free(&grid);
}

/* A star, with rank 0 in the middle. */
static void graph(void) {
    int index[MAX_RANKS], edges[MOST], found_index[MAX_RANKS], found_edges[MOST], neighbours[MOST], slots[MOST];
    int spokes = size - 1, nodes, edge_count, degree, mapped;
    MPI_Comm star;
    for (int i = 0; i < size; i++) index[i] = spokes + i;
    for (int i = 0; i < spokes; i++) edges[i] = spokes - i, edges[spokes + i] = 0;
    MPI_Graph_map(WORLD, size, index, edges, &mapped);
    CHECK(mapped >= 0 && mapped < size);
    MPI_Graph_create(WORLD, size, index, edges, 0, &star);
    MPI_Graphdims_get(star, &nodes, &edge_count);
    CHECK(kind_of(star) == MPI_GRAPH && nodes == size && edge_count == 2 * spokes);
    MPI_Graph_get(star, nodes, edge_count, found_index, found_edges);
    CHECK(!memcmp(index, found_index, nodes * sizeof(int)) && !memcmp(edges, found_edges, edge_count * sizeof(int)));
    MPI_Graph_neighbors_count(star, rank, &degree);
    EQUAL(degree, rank ? 1 : spokes);
    MPI_Graph_neighbors(star, rank, degree, neighbours);
    for (int i = 0; i < degree; i++) {
        EQUAL(neighbours[i], rank ? 0 : spokes - i);
        slots[i] = rank ? spokes - rank : 0;
    }
    exchange(star, degree, neighbours, slots, degree);
    MPI_Comm_free(&star);
}

/* Each rank sends to every higher one, so the first has no sources and the last no destinations. */
static void adjacent_graph(void) {
    int sources[MOST], destinations[MOST], slots[MOST], found[2][MOST], in_degree, out_degree, weighted;
    int higher = size - 1 - rank;
    MPI_Comm comm;
    for (int i = 0; i < rank; i++) sources[i] = rank - 1 - i, slots[i] = i;
    for (int i = 0; i < higher; i++) destinations[i] = rank + 1 + i;
    MPI_Dist_graph_create_adjacent(WORLD, rank, sources, MPI_UNWEIGHTED, higher, destinations, MPI_UNWEIGHTED,
                                   MPI_INFO_NULL, 0, &comm);
    MPI_Dist_graph_neighbors_count(comm, &in_degree, &out_degree, &weighted);
    CHECK(kind_of(comm) == MPI_DIST_GRAPH && in_degree == rank && out_degree == higher && !weighted);
    MPI_Dist_graph_neighbors(comm, rank, found[0], MPI_UNWEIGHTED, higher, found[1], MPI_UNWEIGHTED);
    CHECK(!memcmp(found[0], sources, rank * sizeof(int)) && !memcmp(found[1], destinations, higher * sizeof(int)));
    exchange(comm, rank, sources, slots, higher);
    MPI_Comm_free(&comm);
}

/* The last rank alone describes a weighted ring. */
static void graph_given_by_another_rank(void) {
    int nodes[MAX_RANKS], degrees[MAX_RANKS], targets[MAX_RANKS], weights[MAX_RANKS];
    int given = rank == size - 1 ? size : 0, in_degree, out_degree, weighted, from, to, from_weight, to_weight;
    MPI_Comm ring;
    for (int i = 0; i < size; i++) nodes[i] = i, degrees[i] = 1, targets[i] = (i + 1) % size, weights[i] = 10 + i;
    MPI_Dist_graph_create(WORLD, given, nodes, degrees, targets, given ? weights : MPI_WEIGHTS_EMPTY, MPI_INFO_NULL, 0,
                          &ring);
    MPI_Dist_graph_neighbors_count(ring, &in_degree, &out_degree, &weighted);
    CHECK(in_degree == 1 && out_degree == 1 && weighted);
    MPI_Dist_graph_neighbors(ring, 1, &from, &from_weight, 1, &to, &to_weight);
    CHECK(from == left && to == right && from_weight == 10 + left && to_weight == 10 + rank);
    exchange(ring, 1, &from, (int[]){0}, 1);
    MPI_Comm_free(&ring);
}

int main(void) {
    start();
    RUN(balanced_dimensions);
    RUN(cartesian);
    RUN(cartesian_neighbours);
    RUN(graph);
    RUN(adjacent_graph);
    RUN(graph_given_by_another_rank);
    return MPI_Finalize();
}
