// Where the GPU can do this, a kernel is launched without waiting for the one before it in the
// stream. It must then wait here, before it touches memory.
__device__ __forceinline__ void follow_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
