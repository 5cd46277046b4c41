// Notices a GPU fault from what the program's own calls return, since asking the driver could disturb the program.
#pragma once

#include <cuda.h>

#include <atomic>

namespace gpuprof::gpu_fault {

// The error that ended a context, or 0.
inline std::atomic<int> seen{0};

// The runtime gives these errors the same numbers as the driver.
inline void notice(int result) {
  if (result < CUDA_ERROR_ECC_UNCORRECTABLE) return;
  switch (result) {
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_TENSOR_MEMORY_LEAK:
      seen.store(result, std::memory_order_relaxed);
  }
}

}  // namespace gpuprof::gpu_fault
