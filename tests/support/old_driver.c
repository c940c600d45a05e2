/* As libnvidia-ml.so.1 and libcuda.so.1: two GPUs, and a driver for CUDA 11.0. */
int nvmlInit(void) { return 0; }
int nvmlDeviceGetCount_v2(int *count) { *count = 2; return 0; }
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = 11000; return 0; }
