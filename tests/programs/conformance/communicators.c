/* Groups and communicators. */
#include "../check.h"

static MPI_Group everyone;

/* Shows a group's members by their ranks in the world, and frees it. */
static void show_group(const char *name, MPI_Group group) {
    int members, own, ranks[MAX_RANKS], in_world[MAX_RANKS], found = MPI_UNDEFINED;
    char text[4 * MAX_RANKS] = "";
    MPI_Group_size(group, &members);
    MPI_Group_rank(group, &own);
    for (int i = 0; i < members; i++) ranks[i] = i;
    MPI_Group_translate_ranks(group, members, ranks, everyone, in_world);
    for (int i = 0; i < members; i++) {
        sprintf(text + strlen(text), " %d", in_world[i]);
        if (in_world[i] == rank) found = i;
    }
    EQUAL(own, found);
    show("%s:%s", name, text);
    MPI_Group_free(&group);
    CHECK(group == MPI_GROUP_NULL);
}

static int compare_groups(MPI_Group first, MPI_Group second) {
    int result;
    MPI_Group_compare(first, second, &result);
    return result;
}

static int compare(MPI_Comm first, MPI_Comm second) {
    int result;
    MPI_Comm_compare(first, second, &result);
    return result;
}

static void groups(void) {
    MPI_Group backwards, evens, odds, made;
    int last = size - 1, translated[2];
    MPI_Group_range_incl(everyone, 1, (int[][3]){{last, 0, -1}}, &backwards);
    MPI_Group_range_incl(everyone, 1, (int[][3]){{0, last, 2}}, &evens);
    MPI_Group_range_excl(everyone, 1, (int[][3]){{0, last, 2}}, &odds);
    EQUAL(compare_groups(everyone, backwards), size > 1 ? MPI_SIMILAR : MPI_IDENT);
    EQUAL(compare_groups(evens, odds), MPI_UNEQUAL);
    MPI_Group_translate_ranks(everyone, 2, (int[]){MPI_PROC_NULL, 0}, odds, translated);
    CHECK(translated[0] == MPI_PROC_NULL && translated[1] == MPI_UNDEFINED);
    MPI_Group_union(odds, backwards, &made), show_group("union", made);
    MPI_Group_intersection(backwards, evens, &made), show_group("intersection", made);
    MPI_Group_difference(backwards, evens, &made), show_group("difference", made);
    MPI_Group_incl(backwards, size > 1 ? 2 : 1, (int[]){last, 0}, &made), show_group("included", made);
    MPI_Group_excl(backwards, 1, &last, &made), show_group("excluded", made);
    MPI_Group_excl(everyone, 0, &last, &made);
    EQUAL(compare_groups(made, everyone), MPI_IDENT);
    MPI_Group_free(&made);
    MPI_Group_intersection(evens, odds, &made);
    EQUAL(compare_groups(made, MPI_GROUP_EMPTY), MPI_IDENT);
    show_group("empty", made);
    MPI_Group_incl(everyone, 0, &last, &made);
    CHECK(made == MPI_GROUP_EMPTY);
    show_group("backwards", backwards), show_group("evens", evens), show_group("odds", odds);
}

/* Passes a message round the communicator, shows its members and frees it. */
static void exercise(const char *name, MPI_Comm comm) {
    int own, members, from, in_world[MAX_RANKS], inter;
    MPI_Group group;
    MPI_Status status;
    MPI_Comm_rank(comm, &own), MPI_Comm_size(comm, &members), MPI_Comm_test_inter(comm, &inter);
    MPI_Allgather(&rank, 1, MPI_INT, in_world, 1, MPI_INT, comm);
    MPI_Sendrecv(&rank, 1, MPI_INT, (own + 1) % members, 0, &from, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, &status);
    EQUAL(status.MPI_SOURCE, (own + members - 1) % members);
    CHECK(!inter && from == in_world[status.MPI_SOURCE] && in_world[own] == rank);
    MPI_Comm_group(comm, &group);
    MPI_Comm_free(&comm);
    CHECK(comm == MPI_COMM_NULL);
    show_group(name, group);
}

static void splitting(void) {
    MPI_Comm comm, inner;
    MPI_Comm_split(WORLD, rank % 2 * 1000000, -rank, &comm);
    MPI_Comm_split(comm, 0, 7, &inner);
    EQUAL(compare(comm, inner), MPI_CONGRUENT);
    EQUAL(compare(comm, WORLD), size > 1 ? MPI_UNEQUAL : MPI_CONGRUENT);
    exercise("parity", comm), exercise("equal keys", inner);
    MPI_Comm_split(WORLD, rank ? 3 : MPI_UNDEFINED, rank % 2, &comm);
    EQUAL(comm == MPI_COMM_NULL, rank == 0);
    if (rank) exercise("all but one", comm);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, -rank, MPI_INFO_NULL, &comm);
    EQUAL(compare(comm, WORLD), size > 1 ? MPI_SIMILAR : MPI_CONGRUENT);
    exercise("node", comm);
    MPI_Comm_split_type(WORLD, rank ? MPI_COMM_TYPE_SHARED : MPI_UNDEFINED, 0, MPI_INFO_NULL, &comm);
    EQUAL(comm == MPI_COMM_NULL, rank == 0);
    if (rank) exercise("rest of the node", comm);
}

/* What Open MPI allows beyond the standard. */
static void open_mpis_own(void) {
#ifdef OPEN_MPI
    MPI_Comm comm;
    unsigned char byte = 3;
    MPI_Comm_split_type(WORLD, OMPI_COMM_TYPE_HOST, 0, MPI_INFO_NULL, &comm);
    CHECK(MPI_Comm_c2f(comm) > 0 && MPI_Comm_f2c(MPI_Comm_c2f(comm)) == comm);
    MPI_Allreduce(&byte, &byte, 1, MPI_BYTE, MPI_SUM, comm);
    EQUAL(byte, 3 * size);
    MPI_Comm_free(&comm);
#endif
}

static void creating(void) {
    MPI_Group own_parity, rest;
    MPI_Comm comm;
    int top = size - 1 - (size - 1 - rank) % 2;
    MPI_Group_range_incl(everyone, 1, (int[][3]){{top, rank % 2, -2}}, &own_parity);
    MPI_Comm_create(WORLD, own_parity, &comm);
    exercise("disjoint groups", comm);
    MPI_Comm_create_group(WORLD, own_parity, 5, &comm);
    exercise("disjoint groups, apart", comm);
    MPI_Group_excl(everyone, 1, (int[]){0}, &rest);
    MPI_Comm_create(WORLD, rest, &comm);
    EQUAL(comm == MPI_COMM_NULL, rank == 0);
    if (rank) exercise("created", comm);

    /* The tag must not meet the program's own messages. In Open MPI it does. */
    MPI_Request request;
    int value, tag = IS_OPEN_MPI && is_native() ? 6 : 5;
    MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, tag, WORLD, &request);
    if (rank) MPI_Comm_create_group(WORLD, rest, 5, &comm), exercise("created without rank 0", comm);
    MPI_Send(&rank, 1, MPI_INT, right, tag, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EQUAL(value, left);
    MPI_Group_free(&own_parity), MPI_Group_free(&rest);
}

/* Ranks that have made different numbers of communicators must still agree on new ones. */
static void messages_stay_in_their_communicator(void) {
    MPI_Comm own[MAX_RANKS], comms[5] = {WORLD};
    MPI_Request requests[5];
    int values[5];
    for (int i = 0; i < rank; i++) MPI_Comm_dup(MPI_COMM_SELF, &own[i]);
    MPI_Comm_dup(WORLD, &comms[1]);
    MPI_Comm_idup(WORLD, &comms[2], &requests[0]);
    MPI_Comm_idup(comms[1], &comms[3], &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Comm_create_group(WORLD, everyone, 0, &comms[4]);
    for (int i = 0; i < 5; i++) {
        EQUAL(compare(WORLD, comms[i]), i ? MPI_CONGRUENT : MPI_IDENT);
        MPI_Irecv(&values[i], 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comms[i], &requests[i]);
    }
    for (int i = 0; i < rank; i++) exercise("own", own[i]);
    for (int i = 4; i >= 0; i--) {
        MPI_Barrier(comms[i]);
        MPI_Send(&i, 1, MPI_INT, right, 0, comms[i]);
        if (i) MPI_Comm_free(&comms[i]);
    }
    MPI_Waitall(5, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < 5; i++) EQUAL(values[i], i);
}

static void many_in_turn(void) {
    for (int i = 0; i < 5000; i++) {
        MPI_Comm comm;
        MPI_Comm_dup(MPI_COMM_SELF, &comm);
        EQUAL(compare(comm, MPI_COMM_SELF), MPI_CONGRUENT);
        MPI_Comm_free(&comm);
    }
}

static void names_and_hints(void) {
    char name[MPI_MAX_OBJECT_NAME];
    int length;
    MPI_Comm comm, copy, parent;
    MPI_Info info;
    MPI_Comm_get_name(WORLD, name, &length), CHECK(!strcmp(name, "MPI_COMM_WORLD"));
    MPI_Comm_get_name(MPI_COMM_SELF, name, &length), CHECK(!strcmp(name, "MPI_COMM_SELF"));
    MPI_Info_create(&info);
    MPI_Info_set(info, "unknown_hint", "true");
    MPI_Comm_dup_with_info(WORLD, info, &comm);
    MPI_Comm_set_info(comm, info);
    MPI_Info_free(&info);
    MPI_Comm_get_info(comm, &info);
    MPI_Info_free(&info);
    MPI_Comm_set_name(comm, "strings");
    MPI_Comm_get_name(comm, name, &length), CHECK(length == 7 && !strcmp(name, "strings"));
    MPI_Comm_dup(comm, &copy);
    MPI_Comm_get_name(copy, name, &length), EQUAL(length, 0);
    MPI_Comm_get_parent(&parent);
    CHECK(parent == MPI_COMM_NULL);
    exercise("hinted", comm);
    MPI_Comm_disconnect(&copy);
    CHECK(copy == MPI_COMM_NULL);
}

int main(void) {
    start();
    MPI_Comm_group(WORLD, &everyone);
    RUN(groups);
    RUN(splitting);
    RUN(open_mpis_own);
    RUN(creating);
    RUN(messages_stay_in_their_communicator);
    RUN(many_in_turn);
    RUN(names_and_hints);
    MPI_Group_free(&everyone);
    return MPI_Finalize();
}
