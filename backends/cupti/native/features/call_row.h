// A driver or runtime call, as the spool holds it.
#pragma once

#include "spool.h"

namespace gpuprof {

#define CALL_FIELDS(F) \
  F(uint64_t, start) F(uint64_t, end) F(uint32_t, name) F(uint32_t, thread) F(uint32_t, correlation)
GPUPROF_ROW(CallRow, CALL_FIELDS);

}  // namespace gpuprof
