/* Moving data that is not contiguous, by messages and by packing. */
#include "../check.h"

#include <stddef.h>

/* A datatype, and beside it the place of each of its ints, worked out here. */
typedef struct {
    MPI_Datatype type;
    int count, extent, *places;
} Shape;

static int draw(int below) {
    static uint64_t draws;
    return mix(++draws) % below;
}

static void drop(Shape shape) {
    if (shape.type != MPI_INT) MPI_Type_free(&shape.type);
    free(shape.places);
}

static void append(Shape *shape, Shape part, int copies, int at) {
    shape->places = realloc(shape->places, (shape->count + copies * part.count + 1) * sizeof(int));
    for (int copy = 0; copy < copies; copy++)
        for (int i = 0; i < part.count; i++) shape->places[shape->count++] = at + copy * part.extent + part.places[i];
    if (at + copies * part.extent > shape->extent) shape->extent = at + copies * part.extent;
}

static Shape random_shape(int depth) {
    if (depth == 0) return (Shape){MPI_INT, 1, 1, calloc(1, sizeof(int))};
    Shape shape = {0}, part = random_shape(depth - 1), other = random_shape(draw(depth));
    int count = 1 + draw(4), length = 1 + draw(3), stride = length + draw(3);
    MPI_Datatype bare;
    switch (draw(4)) {
    case 0:
        MPI_Type_contiguous(count, part.type, &bare);
        append(&shape, part, count, 0);
        break;
    case 1:
        MPI_Type_vector(count, length, stride, part.type, &bare);
        for (int i = 0; i < count; i++) append(&shape, part, length, i * stride * part.extent);
        break;
    case 2:
        MPI_Type_indexed(3, (int[]){length, 0, count}, (int[]){count + stride, 1, 0}, part.type, &bare);
        append(&shape, part, length, (count + stride) * part.extent);
        append(&shape, part, count, 0);
        break;
    default:
        stride += length * other.extent;
        MPI_Type_create_struct(2, (int[]){count, length}, (MPI_Aint[]){stride * sizeof(int), 0},
                               (MPI_Datatype[]){part.type, other.type}, &bare);
        append(&shape, part, count, stride);
        append(&shape, other, length, 0);
    }
    shape.extent += draw(2);
    MPI_Type_create_resized(bare, 0, shape.extent * sizeof(int), &shape.type);
    MPI_Type_free(&bare);
    drop(part), drop(other);
    return shape;
}

static int place(Shape shape, int index) {
    return index / shape.count * shape.extent + shape.places[index % shape.count];
}

/* The receiver's type differs from the sender's, and the message ends inside one of its elements. */
static void random_types(void) {
    for (int trial = 0; trial < 24; trial++) {
        Shape from = random_shape(1 + trial % 4), to = random_shape(1 + draw(3));
        int sent = (trial % 3 ? 50 : LARGE / 2) / from.count + 1, ints = sent * from.count, elements;
        int room = ints / to.count + 2, *out = filled(sent * from.extent, rank), *in = blank(room * to.extent);
        MPI_Request requests[2];
        MPI_Status statuses[2];
        MPI_Type_commit(&from.type), MPI_Type_commit(&to.type);
        MPI_Isend(out, sent, from.type, right, 0, WORLD, &requests[1]);
        if (trial % 2) MPI_Probe(left, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Irecv(in, room, to.type, left, 0, WORLD, &requests[0]);
        MPI_Waitall(2, requests, statuses);
        MPI_Get_elements(statuses, to.type, &elements);
        EQUAL(elements, ints);
        EQUAL(count_of(statuses, to.type), ints % to.count ? MPI_UNDEFINED : ints / to.count);
        for (int i = 0; i < ints; i++) {
            EQUAL(in[place(to, i)], pattern(left, place(from, i)));
            in[place(to, i)] = UNTOUCHED;
        }
        for (int i = 0; i <= room * to.extent; i++) EQUAL(in[i], UNTOUCHED);
        drop(from), drop(to), free(in), free(out);
    }
}

typedef struct {
    char kind;
    double mass;
    short cell[2];
} Particle;

static MPI_Datatype particle_type(void) {
    MPI_Datatype type;
    MPI_Type_create_struct(3, (int[]){1, 1, 2},
                           (MPI_Aint[]){offsetof(Particle, kind), offsetof(Particle, mass), offsetof(Particle, cell)},
                           (MPI_Datatype[]){MPI_CHAR, MPI_DOUBLE, MPI_SHORT}, &type);
    return committed(type);
}

/* 13 bytes each, so fragments end inside fields. The padding differs between runs, and is not sent. */
static void fragments_cut_elements(void) {
    /* MPICH 4.0 truncates such a message once it has several fragments. */
    int count = is_native() ? 100 : 90001;
    Particle *particles = malloc(count * sizeof *particles);
    int padding = (uintptr_t)particles >> 16 & 255;
    MPI_Datatype type = particle_type();
    memset(particles, padding, count * sizeof *particles);
    for (int i = 0; i < count; i++) {
        particles[i].kind = i % 100, particles[i].mass = i / 7.0 + rank;
        particles[i].cell[0] = rank, particles[i].cell[1] = i % 30000;
    }
    MPI_Sendrecv_replace(particles, count, type, right, 0, left, 0, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < count; i++) {
        CHECK(particles[i].kind == i % 100 && particles[i].mass == i / 7.0 + left);
        CHECK(particles[i].cell[0] == left && particles[i].cell[1] == i % 30000);
        EQUAL(((unsigned char *)&particles[i])[1], padding);
    }
    MPI_Type_free(&type);
    free(particles);
}

static void a_transpose_outlives_its_types(void) {
    enum { SIDE = 521 };
    int *out = filled(SIDE * SIDE, rank), *in = blank(SIDE * SIDE);
    MPI_Datatype column, narrow, unrelated;
    MPI_Request request;
    MPI_Type_vector(SIDE, 1, SIDE, MPI_INT, &column);
    MPI_Type_create_resized(column, 0, sizeof(int), &narrow);
    MPI_Type_free(&column);
    MPI_Type_commit(&narrow);
    MPI_Irecv(in, SIDE, narrow, left, 0, WORLD, &request);
    MPI_Type_free(&narrow);
    MPI_Type_vector(3, 2, 9, MPI_CHAR, &unrelated);
    MPI_Send(out, SIDE * SIDE, MPI_INT, right, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < SIDE * SIDE; i++) EQUAL(in[i % SIDE * SIDE + i / SIDE], pattern(left, i));
    MPI_Type_free(&unrelated);
    free(in), free(out);
}

static void absolute_addresses(void) {
    static double weight;
    int *values = filled(LARGE, rank), label = rank;
    MPI_Aint addresses[3], second;
    MPI_Datatype type;
    weight = rank + 0.5;
    MPI_Get_address(&label, &addresses[0]);
    MPI_Get_address(values, &addresses[1]);
    MPI_Get_address(&weight, &addresses[2]);
    MPI_Get_address(values + 1, &second);
    CHECK(MPI_Aint_diff(second, addresses[1]) == sizeof(int) && MPI_Aint_add(addresses[1], sizeof(int)) == second);
    MPI_Type_create_struct(3, (int[]){1, LARGE, 1}, addresses, (MPI_Datatype[]){MPI_INT, MPI_INT, MPI_DOUBLE}, &type);
    MPI_Type_commit(&type);
    MPI_Sendrecv_replace(MPI_BOTTOM, 1, type, right, 0, left, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(label == left && weight == left + 0.5 && holds(values, LARGE, left));
    MPI_Bcast(MPI_BOTTOM, 1, type, 0, WORLD);
    CHECK(label == size - 1 && weight == size - 0.5 && holds(values, LARGE, size - 1));
    MPI_Type_free(&type);
    free(values);
}

static void packed_and_typed_messages_mix(void) {
    Particle out[2] = {{'a', 1.5, {rank, 2}}, {'b', 2.5, {3, 4}}}, in[2];
    MPI_Datatype type = particle_type(), empty;
    MPI_Status status;
    char packed[200], received[200];
    int bound, position = 0, elements;
    MPI_Pack_size(2, type, WORLD, &bound);
    for (int i = 0; i < 2; i++) MPI_Pack(&out[i], 1, type, packed, sizeof packed, &position, WORLD);
    CHECK(position <= bound);
    MPI_Sendrecv(packed, position, MPI_PACKED, right, 0, in, 2, type, left, 0, WORLD, &status);
    CHECK(count_of(&status, type) == 2 && in[0].cell[0] == left && in[1].mass == 2.5);

    MPI_Sendrecv(out, 2, type, left, 0, received, sizeof received, MPI_PACKED, right, 0, WORLD, &status);
    position = 0;
    for (int i = 1; i >= 0; i--) MPI_Unpack(received, count_of(&status, MPI_PACKED), &position, &in[i], 1, type, WORLD);
    CHECK(position == count_of(&status, MPI_PACKED) && in[1].cell[0] == right && in[0].kind == 'b');

    /* One particle, and two fields of the next. */
    MPI_Sendrecv(packed, 13 + 9, MPI_PACKED, right, 0, in, 2, type, left, 0, WORLD, &status);
    MPI_Get_elements(&status, type, &elements);
    CHECK(elements == 6 && count_of(&status, type) == MPI_UNDEFINED);

    MPI_Type_contiguous(0, MPI_INT, &empty);
    MPI_Type_commit(&empty);
    MPI_Sendrecv(out, 3, empty, right, 0, in, 3, empty, left, 0, WORLD, &status);
    EQUAL(count_of(&status, empty), 0);
    MPI_Type_free(&empty), MPI_Type_free(&type);
}

static void external_format_is_big_endian(void) {
    const unsigned char expected[] = {1, 2, 3, 4, 0, 0, 0, 9, 0x3f, 0xf8, 0, 0, 0, 0, 0, 0};
    unsigned char packed[sizeof expected];
    int ints[3] = {0x01020304, 5, 9}, back[3] = {0};
    double real = 1.5, real_back;
    MPI_Aint bytes, position = 0;
    MPI_Datatype type;
    MPI_Type_vector(2, 1, 2, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Pack_external_size("external32", 1, type, &bytes);
    EQUAL(bytes, 8);
    MPI_Pack_external("external32", ints, 1, type, packed, sizeof packed, &position);
    MPI_Pack_external("external32", &real, 1, MPI_DOUBLE, packed, sizeof packed, &position);
    CHECK(position == sizeof packed && !memcmp(packed, expected, sizeof packed));
    position = 0;
    MPI_Unpack_external("external32", packed, sizeof packed, &position, back, 1, type);
    MPI_Unpack_external("external32", packed, sizeof packed, &position, &real_back, 1, MPI_DOUBLE);
    CHECK(back[0] == ints[0] && back[1] == 0 && back[2] == 9 && real_back == real);
    MPI_Type_free(&type);
}

int main(void) {
    start();
    RUN(random_types);
    RUN(fragments_cut_elements);
    RUN(a_transpose_outlives_its_types);
    RUN(absolute_addresses);
    RUN(packed_and_typed_messages_mix);
    RUN_UNLESS_NATIVE(IS_OTHER_MPICH, external_format_is_big_endian);
    return MPI_Finalize();
}
