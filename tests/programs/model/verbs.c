/* A model of RDMA devices, in place of libibverbs. Each thread has its own devices and its own simulated clock.
 *
 * A device has a latency, a bandwidth, a cost for registration, fences and a limit on reads, and fails as it is told.
 * It is as lax as the specification allows: a short read without a fence may look at memory before earlier reads do.
 * A program that breaks a rule of verbs is aborted.
 *
 * MODEL_DEVICE in the environment makes one device, which reaches no other process. With OLD defined, the library lacks
 * what rdma-core has gained since 2018. */
#define _GNU_SOURCE
#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <unistd.h>

#undef ibv_query_port
#undef ibv_reg_mr

/* docs/development.md names the sources of these three. The first includes the deregistration, and
 * the second the first touch of fresh memory. */
#define REGISTRATION_NS 21000
#define REGISTRATION_NS_PER_BYTE (1 / 13.0)
#define PAYLOAD_SHARE 0.984
#define POLL_NS 50
#define POST_NS 100
#define MOST_DEVICES 8
#define MOST_HANDLES 16384

/* What a test can set and get, by name. With no latency, all work ends as it is posted. */
#define KNOBS(X) \
    X(gigabits) X(latency) X(most_reads) X(transport) X(is_roce) X(has_paging) X(is_down) X(is_cut) X(has_failed) \
    X(key_0) X(key_1) X(registrations_left) X(lid) X(is_virtual) X(lacks_address) X(has_ipv4) X(rail) \
    X(registrations) X(prefetches) X(private_pins) X(peak_reads) X(fences) X(service_level) X(traffic_class) X(partition)
#define FIELD(name) long name;

struct device {
    struct ibv_device listed;
    KNOBS(FIELD)
    double busy_until;
};

struct context {
    struct device *device;
    struct ibv_async_event events[16];
    int first, count;
    struct verbs_context verbs;
};

struct region {
    struct ibv_mr mr;
    int access;
};

struct completions {
    struct ibv_cq cq;
    struct ibv_wc *entries;
    int first, count, is_armed, has_overrun;
};

struct work {
    struct ibv_send_wr request;
    struct ibv_sge part;
    char early[256];
    int has_looked;
    double start, end;
};

struct pair {
    struct ibv_qp qp;
    struct ibv_qp_cap room;
    struct ibv_qp_attr path;
    long partition;
    struct work *sends;
    struct { uint64_t id; struct ibv_sge part; } *receives;
    unsigned first_send, send_count, first_receive, receive_count;
    struct pair *next_busy;
    int is_busy;
};

static __thread struct world {
    double now;
    struct device devices[MOST_DEVICES];
    struct context *contexts[MOST_HANDLES];
    struct region *regions[MOST_HANDLES];
    struct pair *pairs[MOST_HANDLES], *busy;
    int device_count, context_count, region_count, pair_count;
} *world;

static struct world *here(void) { return world ? world : (world = calloc(1, sizeof *world)); }
static struct context *context_of(struct ibv_context *its) {
    return (void *)((char *)its - offsetof(struct context, verbs.context));
}
static struct device *device_of(struct ibv_context *its) { return context_of(its)->device; }
static void *refuse(int why) { return errno = why, NULL; }

static void announce(struct ibv_context *to, struct ibv_async_event event) {
    struct context *context = context_of(to);
    assert(context->count < 16);
    context->events[(context->first + context->count++) % 16] = event;
    eventfd_write(to->async_fd, 1);
}

static void complete(struct ibv_cq *cq, struct ibv_wc entry) {
    struct completions *queue = (void *)cq;
    assert(queue->count < cq->cqe && "a completion queue is too small");
    queue->entries[(queue->first + queue->count++) % cq->cqe] = entry;
    if (queue->is_armed) queue->is_armed = 0, eventfd_write(cq->channel->fd, 1);
}

static struct work *work_at(struct pair *pair, unsigned place) {
    return &pair->sends[(pair->first_send + place) % pair->room.max_send_wr];
}

static void flush(struct pair *pair) {
    pair->qp.state = IBV_QPS_ERR;
    for (; pair->send_count; pair->send_count--, pair->first_send++)
        complete(pair->qp.send_cq, (struct ibv_wc){.wr_id = work_at(pair, 0)->request.wr_id, .status = IBV_WC_WR_FLUSH_ERR});
    for (; pair->receive_count; pair->receive_count--) {
        uint64_t id = pair->receives[pair->first_receive++ % pair->room.max_recv_wr].id;
        complete(pair->qp.recv_cq, (struct ibv_wc){.wr_id = id, .status = IBV_WC_WR_FLUSH_ERR});
    }
}

/* NULL unless the key covers these bytes for this access. */
static char *memory(struct pair *pair, uint32_t key, uint64_t address, size_t len, int access) {
    struct region *region = key < MOST_HANDLES ? world->regions[key] : NULL;
    if (!region || region->mr.pd != pair->qp.pd || (region->access & access) != access) return NULL;
    uint64_t offset = address - (uint64_t)region->mr.addr;
    return offset <= region->mr.length && len <= region->mr.length - offset ? (char *)address : NULL;
}

static int is_connected(struct device *device) { return !device->is_down && !device->is_cut && !device->has_failed; }

/* NULL if packets do not get there. */
static struct pair *peer_of(struct pair *pair) {
    struct pair *peer = world->pairs[pair->path.dest_qp_num % MOST_HANDLES];
    if (!peer || peer->qp.state < IBV_QPS_RTR || peer->qp.state == IBV_QPS_ERR) return NULL;
    struct device *ours = device_of(pair->qp.context), *theirs = device_of(peer->qp.context);
    int may_talk = !((pair->partition ^ peer->partition) & 0x7fff) && (pair->partition | peer->partition) & 0x8000;
    int is_addressed = pair->path.ah_attr.dlid == theirs->lid && peer->path.dest_qp_num == pair->qp.qp_num;
    int has_route = ours->rail == theirs->rail && ours->lacks_address == theirs->lacks_address &&
                    pair->path.ah_attr.grh.sgid_index == peer->path.ah_attr.grh.sgid_index &&
                    (pair->path.ah_attr.is_global || !theirs->is_virtual);
    return may_talk && is_addressed && has_route && is_connected(ours) && is_connected(theirs) ? peer : NULL;
}

static enum ibv_wc_status carry_out(struct pair *pair, struct work *work) {
    struct pair *peer = peer_of(pair);
    if (!peer) return IBV_WC_RETRY_EXC_ERR;
    enum ibv_wr_opcode opcode = work->request.opcode;
    int reads = opcode == IBV_WR_RDMA_READ, len = work->part.length;
    char *own = memory(pair, work->part.lkey, work->part.addr, len, reads ? IBV_ACCESS_LOCAL_WRITE : 0), *theirs = NULL;
    assert(own && "memory was taken from under a work request");
    if (opcode != IBV_WR_SEND) {
        int access = reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
        theirs = memory(peer, work->request.wr.rdma.rkey, work->request.wr.rdma.remote_addr, len, access);
        if (!theirs) return flush(peer), IBV_WC_REM_ACCESS_ERR;
    }
    if (opcode == IBV_WR_SEND || opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
        assert(peer->receive_count-- && "a message has met no receive");
        typeof(*peer->receives) *receive = &peer->receives[peer->first_receive++ % peer->room.max_recv_wr];
        if (opcode == IBV_WR_SEND) {
            theirs = memory(peer, receive->part.lkey, receive->part.addr, len, IBV_ACCESS_LOCAL_WRITE);
            assert(theirs && (unsigned)len <= receive->part.length);
        }
        enum ibv_wc_opcode kind = opcode == IBV_WR_SEND ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM;
        complete(peer->qp.recv_cq, (struct ibv_wc){.wr_id = receive->id, .opcode = kind, .byte_len = len});
    }
    memcpy(reads ? own : theirs, work->has_looked ? work->early : reads ? theirs : own, len);
    return IBV_WC_SUCCESS;
}

static void advance(double nanoseconds) {
    here()->now += nanoseconds;
    for (struct pair **link = &world->busy, *pair; (pair = *link);) {
        while (pair->send_count && work_at(pair, 0)->end <= world->now) {
            struct work *work = work_at(pair, 0);
            pair->send_count--, pair->first_send++;
            struct ibv_wc entry = {.wr_id = work->request.wr_id, .status = carry_out(pair, work)};
            entry.opcode = work->request.opcode == IBV_WR_RDMA_READ ? IBV_WC_RDMA_READ : IBV_WC_SEND;
            if (entry.status || work->request.send_flags & IBV_SEND_SIGNALED) complete(pair->qp.send_cq, entry);
            if (entry.status) flush(pair);
        }
        if (pair->send_count) link = &pair->next_busy;
        else *link = pair->next_busy, pair->is_busy = 0;
    }
}

/* Requests start and end in order. A read's answer has the peer's wire to itself, and messages slip in between. */
static void schedule(struct pair *pair, struct work *work) {
    struct pair *peer = peer_of(pair);
    struct device *device = device_of(pair->qp.context), *source = peer ? device_of(peer->qp.context) : device;
    int reads = work->request.opcode == IBV_WR_RDMA_READ, is_fenced = work->request.send_flags & IBV_SEND_FENCE;
    int later_reads = 0, in_flight = 1, is_short = work->part.length <= 8;
    double latest = work->start = world->now;
    for (int place = pair->send_count - 1; place >= 0; place--) {
        struct work *earlier = work_at(pair, place);
        work->start = MAX(work->start, earlier->start), latest = MAX(latest, earlier->end);
        if (earlier->request.opcode != IBV_WR_RDMA_READ) continue;
        if (is_fenced || (reads && ++later_reads >= pair->path.max_rd_atomic)) work->start = MAX(work->start, earlier->end);
        in_flight += earlier->end > work->start && earlier->part.length > 8;
    }
    double on_wire = work->part.length * 8.0 / (PAYLOAD_SHARE * device->gigabits), begins = work->start + device->latency;
    if (reads) begins = MAX(begins, source->busy_until), source->busy_until = begins + on_wire;
    work->end = device->latency ? MAX(latest, begins + on_wire + device->latency) : world->now;
    device->fences += !!is_fenced;
    if (reads && !is_short) device->peak_reads = MAX(device->peak_reads, in_flight);
    char *looked_at = work->request.send_flags & IBV_SEND_INLINE ? (char *)work->part.addr : NULL;
    if (reads && is_short && !is_fenced && peer)
        looked_at = memory(peer, work->request.wr.rdma.rkey, work->request.wr.rdma.remote_addr, work->part.length, 0);
    if ((work->has_looked = !!looked_at)) memcpy(work->early, looked_at, work->part.length);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **bad) {
    struct pair *pair = (void *)qp;
    assert(qp->state >= IBV_QPS_RTS && request->num_sge == 1 && !request->next);
    assert(pair->send_count < pair->room.max_send_wr && "a send queue is too small");
    assert(!(request->send_flags & IBV_SEND_INLINE) || request->sg_list->length <= pair->room.max_inline_data);
    struct work *work = work_at(pair, pair->send_count);
    work->request = *request, work->part = *request->sg_list;
    schedule(pair, work), pair->send_count++;
    if (qp->state == IBV_QPS_ERR) flush(pair);
    if (!pair->is_busy) pair->is_busy = 1, pair->next_busy = world->busy, world->busy = pair;
    return advance(POST_NS), 0;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **bad) {
    struct pair *pair = (void *)qp;
    assert(qp->state != IBV_QPS_RESET && pair->receive_count < pair->room.max_recv_wr);
    unsigned place = (pair->first_receive + pair->receive_count++) % pair->room.max_recv_wr;
    pair->receives[place].id = request->wr_id, pair->receives[place].part = *request->sg_list;
    if (qp->state == IBV_QPS_ERR) flush(pair);
    return 0;
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *into) {
    struct completions *queue = (void *)cq;
    int found = 0;
    advance(POLL_NS);
    for (; found < most && queue->count && !queue->has_overrun; queue->count--)
        into[found++] = queue->entries[queue->first], queue->first = (queue->first + 1) % cq->cqe;
    return found;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited) { return ((struct completions *)cq)->is_armed = 1, 0; }

/* ---- What tests call. ---- */

int model_add(const char *name, const char *folder) {
    assert(here()->device_count < MOST_DEVICES);
    struct device *device = &world->devices[world->device_count++];
    *device = (struct device){.gigabits = 100, .most_reads = 16, .key_0 = 0xffff, .registrations_left = -1};
    device->lid = 1 + (getpid() * MOST_DEVICES + world->device_count) % 0xbfff;
    snprintf(device->listed.name, sizeof device->listed.name, "%s", name);
    snprintf(device->listed.ibdev_path, sizeof device->listed.ibdev_path, "%s", folder);
    return world->device_count - 1;
}

long *model_knob(int device, const char *name) {
#define FIND(knob) if (!strcmp(name, #knob)) return &world->devices[device].knob;
    KNOBS(FIND)
    abort();
}

double model_spend(double nanoseconds) { return advance(nanoseconds), world->now; }

/* An event of a queue also breaks all the device's queues of that kind. */
void model_raise(int index, enum ibv_event_type kind) {
    struct device *device = &world->devices[index];
    for (int number = 1; number <= world->pair_count; number++) {
        struct pair *pair = world->pairs[number];
        if (!pair || device_of(pair->qp.context) != device) continue;
        struct completions *queue = (void *)pair->qp.send_cq;
        if (kind == IBV_EVENT_QP_FATAL)
            flush(pair), announce(pair->qp.context, (struct ibv_async_event){{.qp = &pair->qp}, kind});
        if (kind == IBV_EVENT_CQ_ERR && !queue->has_overrun++)
            announce(pair->qp.context, (struct ibv_async_event){{.cq = &queue->cq}, kind});
    }
    for (int at = 0; at < world->context_count && kind != IBV_EVENT_QP_FATAL && kind != IBV_EVENT_CQ_ERR; at++)
        if (world->contexts[at] && world->contexts[at]->device == device)
            announce(&world->contexts[at]->verbs.context, (struct ibv_async_event){{.port_num = 1}, kind});
}

/* ---- libibverbs. ---- */

struct ibv_device **ibv_get_device_list(int *count) {
    if (!here()->device_count && getenv("MODEL_DEVICE")) model_add(getenv("MODEL_DEVICE"), "/nonexistent");
    struct ibv_device **list = calloc(MOST_DEVICES + 1, sizeof *list);
    for (*count = 0; *count < world->device_count; ++*count) {
        list[*count] = &world->devices[*count].listed;
        list[*count]->transport_type = world->devices[*count].transport;
    }
    return list;
}

void ibv_free_device_list(struct ibv_device **list) { free(list); }

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *answer) {
    int reads = device_of(context)->most_reads;
    *answer = (struct ibv_device_attr){
        .max_qp_wr = 32768, .max_cqe = 1 << 22, .max_qp_rd_atom = reads, .max_qp_init_rd_atom = reads, .phys_port_cnt = 1};
    return 0;
}

#ifndef OLD
static int query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
                           struct ibv_device_attr_ex *answer, size_t size) {
    assert(size >= offsetof(struct ibv_device_attr_ex, completion_timestamp_mask));
    answer->odp_caps.general_caps = device_of(context)->has_paging ? IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT : 0;
    answer->odp_caps.per_transport_caps.rc_odp_caps = device_of(context)->has_paging ? IBV_ODP_SUPPORT_READ : 0;
    return 0;
}

static int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags, struct ibv_sge *part, uint32_t count) {
    int access = world->regions[part->lkey]->access, writes = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
    assert(count == 1 && flags == IBV_ADVISE_MR_FLAG_FLUSH && access & IBV_ACCESS_ON_DEMAND);
    device_of(pd->context)->prefetches++;
    advance(REGISTRATION_NS + REGISTRATION_NS_PER_BYTE * part->length);
    return writes && !(access & IBV_ACCESS_LOCAL_WRITE) ? EPERM : 0;
}

enum ibv_fork_status ibv_is_fork_initialized(void) { return IBV_FORK_UNNEEDED; }
int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t flags) { return 1; }
#endif

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    struct context *context = calloc(1, sizeof *context);
    context->device = (void *)device, world->contexts[world->context_count++] = context;
    context->verbs.context = (struct ibv_context){
        .device = device,
        .ops = {.poll_cq = poll_cq, .req_notify_cq = req_notify_cq, .post_send = post_send, .post_recv = post_recv},
        .async_fd = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC)};
#ifndef OLD
    context->verbs.context.abi_compat = __VERBS_ABI_IS_EXTENDED, context->verbs.sz = sizeof context->verbs;
    context->verbs.query_device_ex = query_device_ex, context->verbs.advise_mr = advise_mr;
#endif
    return &context->verbs.context;
}

int ibv_close_device(struct ibv_context *context) {
    for (int at = 0; at < world->context_count; at++)
        if (world->contexts[at] == context_of(context)) world->contexts[at] = NULL;
    return close(context->async_fd), free(context_of(context)), 0;
}

/* Some providers pin memory as they open a device. */
int ibv_fork_init(void) { return here()->context_count ? EINVAL : 0; }

int ibv_query_port(struct ibv_context *context, uint8_t number, struct _compat_ibv_port_attr *into) {
    struct device *device = device_of(context);
    struct ibv_port_attr port = {
        .state = device->is_down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE, .active_mtu = IBV_MTU_4096, .max_msg_sz = 1 << 30,
        .gid_tbl_len = 1 + device->has_ipv4, .pkey_tbl_len = 2, .lid = device->lid, .sm_lid = 1,
        .flags = device->is_virtual ? IBV_QPF_GRH_REQUIRED : 0,
        /* Lanes of 25 Gb/s: one, or four. */
        .active_speed = 32, .active_width = device->gigabits < 100 ? 1 : 2,
        .link_layer = device->is_roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND};
    return memcpy(into, &port, offsetof(struct ibv_port_attr, port_cap_flags2)), 0;
}

/* The first is of IPv6 and the second of IPv4, which do not reach each other. */
int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid) {
    struct device *device = device_of(context);
    if (index) return *gid = (union ibv_gid){.raw = {[10] = 0xff, 0xff, 192, 0, 2, device->lid}}, 0;
    gid->global.subnet_prefix = htobe64(device->is_roce && !device->lacks_address ? 0x20010db800000000 : 0xfe80000000000000);
    return gid->global.interface_id = htobe64(device->lid), 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *key) {
    return *key = htobe16(index ? device_of(context)->key_1 : device_of(context)->key_0), 0;
}

int ibv_get_async_event(struct ibv_context *its, struct ibv_async_event *event) {
    struct context *context = context_of(its);
    eventfd_t one;
    if (eventfd_read(its->async_fd, &one)) return -1;
    return *event = context->events[context->first++ % 16], context->count--, 0;
}

void ibv_ack_async_event(struct ibv_async_event *event) {}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
    struct ibv_pd *domain = calloc(1, sizeof *domain);
    return domain->context = context, domain;
}

int ibv_dealloc_pd(struct ibv_pd *domain) { return free(domain), 0; }

/* The program's own memory, which a child should inherit, is private. The library's is shared. */
static int is_private(void *address) {
    char line[512], sharing = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    for (char *start, *end; !sharing && fgets(line, sizeof line, maps);)
        if (sscanf(line, "%p-%p %*3c%c", &start, &end, &sharing) != 3 || (char *)address < start || (char *)address >= end) sharing = 0;
    return fclose(maps), sharing == 'p';
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *domain, void *address, size_t len, int access) {
    struct device *device = device_of(domain->context);
    int pins = !(access & IBV_ACCESS_ON_DEMAND);
    assert(pins || (device->has_paging && !address && len == SIZE_MAX));
    if (!device->registrations_left) return refuse(ENOMEM);
    device->registrations_left--, device->registrations++;
    device->private_pins += pins && device->latency && is_private(address);
    advance(REGISTRATION_NS + (pins ? REGISTRATION_NS_PER_BYTE * len : 0));
    uint32_t key = ++world->region_count;
    assert(key < MOST_HANDLES);
    struct region *region = world->regions[key] = malloc(sizeof *region);
    *region = (struct region){{domain->context, domain, address, len, 0, key, key}, access};
    return &region->mr;
}

int ibv_dereg_mr(struct ibv_mr *region) { return world->regions[region->lkey] = NULL, free(region), 0; }

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) {
    struct ibv_comp_channel *channel = calloc(1, sizeof *channel);
    return channel->context = context, channel->fd = eventfd(0, EFD_CLOEXEC), channel;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel) {
    assert(!channel->refcnt);
    return close(channel->fd), free(channel), 0;
}

int ibv_resize_cq(struct ibv_cq *cq, int room) {
    struct completions *queue = (void *)cq;
    struct ibv_wc *entries = calloc(room, sizeof *entries);
    for (int at = 0; at < queue->count; at++) entries[at] = queue->entries[(queue->first + at) % cq->cqe];
    return free(queue->entries), queue->entries = entries, queue->first = 0, cq->cqe = room, 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int room, void *own, struct ibv_comp_channel *channel, int vector) {
    struct completions *queue = calloc(1, sizeof *queue);
    queue->cq.context = context, queue->cq.channel = channel, channel->refcnt++;
    return ibv_resize_cq(&queue->cq, room), &queue->cq;
}

int ibv_destroy_cq(struct ibv_cq *cq) { return cq->channel->refcnt--, free(((struct completions *)cq)->entries), free(cq), 0; }

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **own) {
    eventfd_t count;
    return eventfd_read(channel->fd, &count);
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count) {}

struct ibv_qp *ibv_create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *wanted) {
    assert(wanted->qp_type == IBV_QPT_RC && !wanted->srq && wanted->cap.max_inline_data <= 256);
    struct pair *pair = calloc(1, sizeof *pair);
    pair->qp = (struct ibv_qp){.context = domain->context, .pd = domain, .send_cq = wanted->send_cq, .recv_cq = wanted->recv_cq};
    pair->qp.qp_num = ++world->pair_count, pair->room = wanted->cap;
    assert(pair->qp.qp_num < MOST_HANDLES);
    pair->sends = calloc(pair->room.max_send_wr, sizeof *pair->sends);
    pair->receives = calloc(pair->room.max_recv_wr, sizeof *pair->receives);
    return &(world->pairs[pair->qp.qp_num] = pair)->qp;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *to, int given) {
    const int wanted[] = {
        [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
        [IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT};
    struct pair *pair = (void *)qp;
    struct device *device = device_of(qp->context);
    assert(to->qp_state == qp->state + 1 && given == (wanted[to->qp_state] | IBV_QP_STATE));
    assert(MAX(to->max_rd_atomic, to->max_dest_rd_atomic) <= device->most_reads);
    if (to->qp_state == IBV_QPS_INIT) device->partition = pair->partition = to->pkey_index ? device->key_1 : device->key_0;
    if (to->qp_state == IBV_QPS_RTR) {
        assert(to->ah_attr.port_num == 1);
        if (!to->ah_attr.is_global && (device->is_roce || device->is_virtual)) return EINVAL;
        pair->path = *to, device->service_level = to->ah_attr.sl, device->traffic_class = to->ah_attr.grh.traffic_class;
    }
    if (to->qp_state == IBV_QPS_RTS) pair->path.max_rd_atomic = to->max_rd_atomic;
    return qp->state = to->qp_state, 0;
}

int ibv_destroy_qp(struct ibv_qp *qp) {
    struct pair *pair = (void *)qp;
    pair->send_count = 0, advance(0), world->pairs[qp->qp_num] = NULL;
    return free(pair->sends), free(pair->receives), free(pair), 0;
}

const char *ibv_wc_status_str(enum ibv_wc_status status) {
    return status == IBV_WC_RETRY_EXC_ERR ? "transport retry counter exceeded" : "another error";
}
