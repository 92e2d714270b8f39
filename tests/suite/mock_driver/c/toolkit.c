/* The NVRTC, cuFFT and cuBLAS of CUDA 12 or 13, as GENERATION says, in one. They compute nothing.
 * Each gives GENERATION as its major version, and an image says what it was compiled by and for. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const int capabilities[] = {52, 60, 70, 75, 80, 86, 90};
enum { FIRST = GENERATION == 12 ? 0 : 3, COUNT = 7 - FIRST, IMAGE_BYTES = 32, COMPILATION_FAILED = 6 };

int nvrtcVersion(int *major, int *minor) { *major = GENERATION, *minor = 0; return 0; }
int nvrtcGetNumSupportedArchs(int *count) { *count = COUNT; return 0; }
int nvrtcGetSupportedArchs(int *list) { memcpy(list, capabilities + FIRST, COUNT * sizeof(int)); return 0; }
int nvrtcCreateProgram(char **program) { *program = calloc(1, IMAGE_BYTES); return 0; }
int nvrtcDestroyProgram(char **program) { free(*program); return 0; }
int nvrtcGetProgramLogSize(char *program, size_t *bytes) { *bytes = 1; return 0; }
int nvrtcGetProgramLog(char *program, char *log) { return 0; }
int nvrtcGetCUBINSize(char *program, size_t *bytes) { *bytes = IMAGE_BYTES; return 0; }
int nvrtcGetCUBIN(char *program, char *image) { memcpy(image, program, IMAGE_BYTES); return 0; }

/* The real one fails below sm_60 only for some kernels. */
int nvrtcCompileProgram(char *program, int count, char **options) {
    snprintf(program, IMAGE_BYTES, "CUDA %d %s", GENERATION, strchr(options[0], '=') + 1);
    return strstr(program, "sm_5") ? COMPILATION_FAILED : 0;
}

int cufftGetProperty(int part, int *value) { *value = part ? 0 : GENERATION; return 0; }
int cufftCreate(int *plan) { return 0; }
int cufftDestroy() { return 0; }
int cufftSetAutoAllocation() { return 0; }
int cufftMakePlanMany64() { return 0; }
int cufftSetStream() { return 0; }
int cufftExecC2C() { return 0; }

int cublasGetProperty(int part, int *value) { *value = part ? 0 : GENERATION; return 0; }
int cublasCreate_v2() { return 0; }
int cublasDestroy_v2() { return 0; }
int cublasSetStream_v2() { return 0; }
int cublasGemmStridedBatchedEx_64() { return 0; }
