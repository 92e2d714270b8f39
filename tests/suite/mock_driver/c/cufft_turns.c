/* A cuFFT that fails if two threads plan at once, as the real one can under the sanitizer. */
#include <unistd.h>

static int planning;

int cufftCreate(int *plan) { return *plan = 1, 0; }
int cufftDestroy() { return 0; }
int cufftSetAutoAllocation() { return 0; }
int cufftSetStream() { return 0; }
int cufftSetWorkArea() { return 0; }
int cufftExecC2C() { return 0; }

int cufftMakePlanMany64() {
    int others = __atomic_fetch_add(&planning, 1, __ATOMIC_SEQ_CST);
    usleep(50000);
    __atomic_fetch_sub(&planning, 1, __ATOMIC_SEQ_CST);
    return others ? 7 : 0;
}
