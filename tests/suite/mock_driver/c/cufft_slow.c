/* A cuFFT whose first call is slow, and whose exit handler must not run during it. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static atomic_int busy;

static void unload(void) {
    if (busy) { fputs("mock cuFFT: unloaded during a call\n", stderr); abort(); }
}

__attribute__((constructor)) static void load(void) { atexit(unload); }

int cufftCreate(int *plan) {
    busy = 1;
    if (getenv("MOCK_LATE_HANDLER")) atexit(unload);
    mkdir(getenv("MOCK_BUSY"), 0700);
    usleep(300000);
    busy = 0;
    return 7;
}
