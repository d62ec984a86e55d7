/* CUDA's execution model on one CPU thread, for the LLVM IR that becomes PTX.
   Each unit is a coroutine that runs until it must wait, so a missing barrier shows as a wrong answer. */
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <ucontext.h>

enum state { READY, AT_BARRIER, AT_WARP, AT_ACTIVEMASK, DONE };
typedef void kernel(void **);

static struct unit {
    ucontext_t context;
    enum state state;
    uint32_t mask, offer, result, seen[32];
    void *site;
    char stack[1 << 16];
} units[1024], *self;
static ucontext_t scheduler;
static int size, cube[3];
static kernel *function;
static void **parameters;

static uint32_t wait_as(enum state state) {
    self->state = state;
    swapcontext(&self->context, &scheduler);
    return self->result;
}

static uint32_t *exchange(uint32_t mask, uint32_t value) {
    self->mask = mask, self->offer = value;
    wait_as(AT_WARP);
    return self->seen;
}

int nvvm_read_ptx_sreg_tid_x(void) { return self - units; }
int nvvm_read_ptx_sreg_ctaid_x(void) { return cube[0]; }
int nvvm_read_ptx_sreg_ctaid_y(void) { return cube[1]; }
int nvvm_read_ptx_sreg_ctaid_z(void) { return cube[2]; }
void nvvm_barrier_cta_sync_all(void) { wait_as(AT_BARRIER); }
void nvvm_barrier_cta_sync_aligned_all(void) { wait_as(AT_BARRIER); }
uint32_t nvvm_barrier_cta_red_popc_all(void) { return wait_as(AT_BARRIER); }
void nvvm_bar_warp_sync(uint32_t mask) { exchange(mask, 0); }
uint32_t nvvm_shfl_sync_idx_i32(uint32_t mask, uint32_t x, uint32_t lane) { return exchange(mask, x)[lane % 32]; }
uint32_t nvvm_shfl_sync_bfly_i32(uint32_t mask, uint32_t x, uint32_t flip) {
    return exchange(mask, x)[((self - units) ^ flip) % 32];
}
uint32_t nvvm_vote_ballot_sync(uint32_t mask, uint8_t vote) {
    uint32_t *seen = exchange(mask, vote & 1), votes = 0;
    for (int lane = 0; lane < 32; lane++) votes |= seen[lane] << lane;
    return votes;
}
uint32_t nvvm_activemask(void) {
    self->site = __builtin_return_address(0);
    return wait_as(AT_ACTIVEMASK);
}

static bool release_shuffle(struct unit *warp, int lanes, uint32_t mask) {
    uint32_t seen[32] = {0};
    for (int lane = 0; lane < lanes; lane++) {
        if (!(mask >> lane & 1) || warp[lane].state == DONE) continue;
        if (warp[lane].state != AT_WARP || warp[lane].mask != mask) return false;
        seen[lane] = warp[lane].offer;
    }
    for (int lane = 0; lane < lanes; lane++)
        if (mask >> lane & 1 && warp[lane].state == AT_WARP)
            warp[lane].state = READY, memcpy(warp[lane].seen, seen, sizeof seen);
    return true;
}

/* Of lanes that have parted, those at the earliest instruction go first, and so catch up with the others. */
static bool release_warp(struct unit *warp, int lanes) {
    void *earliest = 0;
    uint32_t mask = 0;
    for (int lane = 0; lane < lanes; lane++) {
        if (warp[lane].state == AT_WARP && release_shuffle(warp, lanes, warp[lane].mask)) return true;
        if (warp[lane].state != AT_ACTIVEMASK) continue;
        if (!earliest || warp[lane].site < earliest) earliest = warp[lane].site, mask = 0;
        if (warp[lane].site == earliest) mask |= 1u << lane;
    }
    for (int lane = 0; lane < lanes; lane++)
        if (mask >> lane & 1) warp[lane].state = READY, warp[lane].result = mask;
    return mask;
}

static int count(enum state state) {
    int total = 0;
    for (int i = 0; i < size; i++) total += units[i].state == state;
    return total;
}

static void start(void) {
    function(parameters);
    self->state = DONE;
}

static bool run_cube(void) {
    for (self = units; self < units + size; self++) {
        getcontext(&self->context);
        self->context.uc_stack = (stack_t){.ss_sp = self->stack, .ss_size = sizeof self->stack};
        self->context.uc_link = &scheduler;
        makecontext(&self->context, start, 0);
        self->state = READY;
    }
    while (count(DONE) < size) {
        for (int first = 0; first < size; first += 32) {
            int lanes = size - first < 32 ? size - first : 32;
            do {
                for (self = units + first; self < units + first + lanes; self++)
                    if (self->state == READY) swapcontext(&scheduler, &self->context);
            } while (release_warp(units + first, lanes));
        }
        int waiting = count(AT_BARRIER);
        if (waiting + count(DONE) < size) return false;
        for (int i = 0; i < size; i++)
            if (units[i].state == AT_BARRIER) units[i].state = READY, units[i].result = waiting;
    }
    return true;
}

/* False for a deadlock. Cubes, and units that never meet, run last to first: no order may matter. */
bool launch(kernel *entry, void **values, int x, int y, int z, int block, bool meets) {
    function = entry, parameters = values, size = block;
    for (cube[2] = z - 1; cube[2] >= 0; cube[2]--)
        for (cube[1] = y - 1; cube[1] >= 0; cube[1]--)
            for (cube[0] = x - 1; cube[0] >= 0; cube[0]--) {
                if (meets && !run_cube()) return false;
                for (int i = size - 1; !meets && i >= 0; i--) self = units + i, function(parameters);
            }
    return true;
}
