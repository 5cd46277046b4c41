// A driver or runtime call, as the spool holds it.
#pragma once

#include "libraries.h"
#include "spool.h"

namespace gpuprof {

#define CALL_FIELDS(F) \
  F(uint64_t, start) F(uint64_t, end) F(uint32_t, name) F(uint32_t, thread) F(uint32_t, correlation)
GPUPROF_ROW(CallRow, CALL_FIELDS);

// A launch that the driver refused has no kernel to be missed.
#define FAILED_FIELDS(F) F(uint64_t, time) F(uint32_t, correlation)
GPUPROF_ROW(FailedRow, FAILED_FIELDS);

// Mapped memory is recorded when access to it is granted.
inline bool allocates_or_frees(const ApiCall& call) {
  return !call.has_any({"Node"}) &&
         call.has_any({"Malloc", "cudaFree", "MemAlloc", "MemFree", "HostAlloc", "HostRegister", "HostUnregister",
                       "ArrayCreate", "Array3DCreate", "ArrayDestroy", "MemRelease", "cuMemSetAccess", "cuMemMap",
                       "cuMemUnmap"});
}

}  // namespace gpuprof
