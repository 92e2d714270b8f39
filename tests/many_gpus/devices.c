/* The GPUs that the shim shows, their contexts, and peer access between them. */
#include "shim.h"

enum { INVALID_DEVICE = 101, PEER_UNSUPPORTED = 217, PEER_ALREADY_ENABLED = 704, PEER_NOT_ENABLED = 705 };
enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76, CONCURRENT_MANAGED_ACCESS = 89, POOLS_SUPPORTED = 115 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct { void *handle; int gpu; } owners[TABLE_SIZE];
static struct Access { void *context, *peer; } accesses[TABLE_SIZE];
static int owner_count, access_count;
/* What stands for the primary context of each GPU but the first, whose is the real one. */
static void *primaries[MAX_GPUS];

void shim_set_gpu(void *handle, int gpu) {
    LOCKED;
    require(owner_count < TABLE_SIZE, "too many contexts and pools");
    owners[owner_count].handle = handle, owners[owner_count++].gpu = gpu;
}

/* The driver gives handles out again, so the newest entry counts. */
int shim_gpu_of(void *handle) {
    LOCKED;
    for (int at = owner_count; at--;)
        if (owners[at].handle == handle) return owners[at].gpu;
    return 0;
}

int shim_current_gpu(void) { return shim_gpu_of(current_context()); }

int cuDeviceGetCount(int *count) {
    *count = setting("SHIM_GPUS", 2);
    require(*count >= 1 && *count <= MAX_GPUS, "SHIM_GPUS must be a number from 1 to 16");
    return 0;
}

int cuDeviceGet(int *gpu, int ordinal) {
    *gpu = ordinal;
    return ordinal >= 0 && ordinal < setting("SHIM_GPUS", 2) ? 0 : INVALID_DEVICE;
}

/* The name keeps any report from being taken for one of separate GPUs. */
int cuDeviceGetName(char *name, int len, int gpu) {
    char real[256] = "";
    int status = REAL(cuDeviceGetName, real, 255, 0);
    snprintf(name, len, "%s (one GPU shown as several)", real);
    return status;
}

int cuDeviceTotalMem_v2(size_t *bytes, int gpu) { return REAL(cuDeviceTotalMem_v2, bytes, 0); }

int cuDeviceGetUuid_v2(char *uuid, int gpu) {
    int status = REAL(cuDeviceGetUuid_v2, uuid, 0);
    uuid[15] ^= gpu;
    return status;
}

/* The GPU's entry in SHIM_SM, or 0. */
static int claimed_capability(int gpu) {
    const char *list = getenv("SHIM_SM");
    for (; list && gpu > 0; gpu--) list = strchr(list, ',') ? strchr(list, ',') + 1 : 0;
    return list ? atoi(list) : 0;
}

int cuDeviceGetAttribute(int *value, unsigned which, int gpu) {
    int status = REAL(cuDeviceGetAttribute, value, which, 0), capability = claimed_capability(gpu);
    if (which == CAPABILITY_MAJOR && capability) *value = capability / 10;
    if (which == CAPABILITY_MINOR && capability) *value = capability % 10;
    if (which == CONCURRENT_MANAGED_ACCESS) *value = setting("SHIM_CONCURRENT", *value);
    if (which == POOLS_SUPPORTED) *value = setting("SHIM_POOLS", *value);
    return status;
}

int cuCtxCreate_v2(void **context, unsigned flags, int gpu) {
    int status = REAL(cuCtxCreate_v2, context, flags, 0);
    if (!status) shim_set_gpu(*context, gpu);
    return status;
}

static int has_real_primary(int gpu) { return gpu == 0 || is_shared(); }

int cuDevicePrimaryCtxRetain(void **context, int gpu) {
    if (has_real_primary(gpu)) return REAL(cuDevicePrimaryCtxRetain, context, 0);
    int status = primaries[gpu] ? 0 : cuCtxCreate_v2(context, 0, gpu) ?: REAL(cuCtxPopCurrent_v2, &primaries[gpu]);
    *context = primaries[gpu];
    return status;
}

int cuDevicePrimaryCtxRelease_v2(int gpu) {
    return has_real_primary(gpu) ? REAL(cuDevicePrimaryCtxRelease_v2, 0) : 0;
}

int cuDevicePrimaryCtxGetState(int gpu, unsigned *flags, int *active) {
    if (has_real_primary(gpu)) return REAL(cuDevicePrimaryCtxGetState, 0, flags, active);
    *flags = 0, *active = primaries[gpu] != 0;
    return 0;
}

static int are_peers(int gpu, int peer) {
    int topology = setting("SHIM_P2P", 1);
    return gpu != peer && (topology == 1 || (topology == 2 && gpu / 2 == peer / 2));
}

int cuDeviceCanAccessPeer(int *can, int gpu, int peer) { *can = are_peers(gpu, peer); return 0; }

/* Peers seem to have NVLink, so the machine's own IOMMU makes no difference. */
int cuDeviceGetP2PAttribute(int *value, unsigned which, int gpu, int peer) { *value = are_peers(gpu, peer); return 0; }

/* The caller holds the lock. */
static struct Access *find_access(void *context, void *peer) {
    for (int at = 0; at < access_count; at++)
        if (accesses[at].context == context && accesses[at].peer == peer) return &accesses[at];
    return 0;
}

int shim_has_access(void *context, void *peer) { LOCKED; return find_access(context, peer) != 0; }

/* The real driver refuses peer access within one GPU, whose contexts need none. It is only noted. */
int cuCtxEnablePeerAccess(void *peer, unsigned flags) {
    if (is_shared()) return 0;
    void *context = current_context();
    if (!are_peers(shim_gpu_of(context), shim_gpu_of(peer))) return PEER_UNSUPPORTED;
    LOCKED;
    if (find_access(context, peer)) return PEER_ALREADY_ENABLED;
    require(access_count < TABLE_SIZE, "too many peers");
    accesses[access_count++] = (struct Access){context, peer};
    return 0;
}

int cuCtxDisablePeerAccess(void *peer) {
    if (is_shared()) return 0;
    void *context = current_context();
    LOCKED;
    struct Access *access = find_access(context, peer);
    if (!access) return PEER_NOT_ENABLED;
    *access = accesses[--access_count];
    return 0;
}

static void forget_accesses(void *context) {
    LOCKED;
    for (int at = access_count; at--;)
        if (accesses[at].context == context || accesses[at].peer == context) accesses[at] = accesses[--access_count];
}

int cuCtxDestroy_v2(void *context) {
    forget_accesses(context);
    return REAL(cuCtxDestroy_v2, context);
}
