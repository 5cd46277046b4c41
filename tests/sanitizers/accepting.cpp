// Stands where NVIDIA's kernel module would, for any number of threads. No call gets past it.
extern "C" __attribute__((visibility("default"))) int ioctl(int, unsigned long, void*) { return 0; }
