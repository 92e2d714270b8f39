/* A driver that shows GPU 0 as several, and checks who touches whose memory. `run` has its settings.
 *
 * The shim is linked to the real driver, so any function that it does not define is the real one.
 * It must define those that take or give a GPU's number, since only 0 is real. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_GPUS = 16, NO_GPU = -1, TABLE_SIZE = 1 << 16 };
typedef unsigned long long Address;

/* Calls the real driver's function of this name. Its arguments must have its types already. */
#define REAL(name, ...) ({ \
    static void *real_function; \
    if (!real_function) real_function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name); \
    ((int (*)())real_function)(__VA_ARGS__); })

/* Holds the file's `mutex` until the end of the block. */
#define LOCKED __attribute__((cleanup(unlock))) pthread_mutex_t *held = (pthread_mutex_lock(&mutex), &mutex)
static inline void unlock(pthread_mutex_t **held) { pthread_mutex_unlock(*held); }

static inline int setting(const char *name, int otherwise) {
    const char *value = getenv(name);
    return value && *value ? atoi(value) : otherwise;
}

static inline int is_shared(void) {
    static int shared = -1;
    return shared < 0 ? shared = setting("SHIM_SHARED", 0) : shared;
}

static inline void *current_context(void) {
    void *context = 0;
    REAL(cuCtxGetCurrent, &context);
    return context;
}

static inline void require(int holds, const char *what) {
    if (!holds) { fprintf(stderr, "many_gpus: %s\n", what); abort(); }
}

/* Which GPU a context or a pool seems to be on. One that was never set is on GPU 0. */
void shim_set_gpu(void *handle, int gpu);
int shim_gpu_of(void *handle);
int shim_current_gpu(void);
/* Whether a context has enabled peer access to another. */
int shim_has_access(void *context, void *peer);
