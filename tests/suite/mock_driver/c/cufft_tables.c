/* A cuFFT that, like the real one, leaves the setup of a plan's tables on the default stream. */
#include <dlfcn.h>

static int *busy(void) { return dlsym(dlopen("libcuda.so.1", RTLD_NOW), "mock_default_stream_is_busy"); }

int cufftCreate(int *plan) { return 0; }
int cufftSetAutoAllocation() { return 0; }
int cufftMakePlanMany64() { *busy() = 1; return 0; }
int cufftSetStream() { return 0; }
int cufftExecC2C() { return *busy() ? 6 : 0; }
