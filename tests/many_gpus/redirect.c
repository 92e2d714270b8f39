/* Preloaded, this gives the main executable the shim when it opens the driver. cuFFT, cuBLAS and
 * NVRTC still get the real driver, and so see real contexts. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

static int is_in_main_executable(void *code) {
    Dl_info info;
    struct link_map *object = 0;
    return dladdr1(code, &info, (void **)&object, RTLD_DL_LINKMAP) && !*object->l_name;
}

void *dlopen(const char *name, int flags) {
    void *(*real)(const char *, int) = dlsym(RTLD_NEXT, "dlopen");
    int is_driver = name && !strcmp(name, "libcuda.so.1");
    return real(is_driver && is_in_main_executable(__builtin_return_address(0)) ? getenv("SHIM") : name, flags);
}
