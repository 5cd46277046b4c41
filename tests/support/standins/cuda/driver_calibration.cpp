// What the calibration needs beyond launches. Every stretch between two events takes 0.2 ms, or 0.4 ms while traced.
#include "standin.h"

EXPORT CUresult cuStreamCreate(CUstream* stream, unsigned) { return *stream = CUstream(9), CUDA_SUCCESS; }
EXPORT CUresult cuEventCreate(CUevent* event, unsigned) { return *event = CUevent(1), CUDA_SUCCESS; }
EXPORT CUresult cuEventRecord(CUevent, CUstream) { return CUDA_SUCCESS; }

#undef cuEventElapsedTime
EXPORT CUresult cuEventElapsedTime(float* ms, CUevent, CUevent) {
  return *ms = standin_tracer() ? 0.4 : 0.2, CUresult(setting("STANDIN_ELAPSED_RESULT", 0));
}
