// The driver calls that counters and stalls follow: launches, and the stream captures in which nothing runs.
#pragma once

#include <chrono>
#include <utility>

#include "libraries.h"

namespace gpuprof {

enum class Call { kOther, kLaunch, kExtendedLaunch, kGraphLaunch, kBeginCapture, kEndCapture };

#define WITH_TWIN(name, call) \
  {CUPTI_DRIVER_TRACE_CBID_##name, call}, { CUPTI_DRIVER_TRACE_CBID_##name##_ptsz, call }
constexpr std::pair<CUpti_CallbackId, Call> kCalls[] = {
    WITH_TWIN(cuLaunchKernel, Call::kLaunch),
    WITH_TWIN(cuLaunchCooperativeKernel, Call::kLaunch),
    WITH_TWIN(cuLaunchKernelEx, Call::kExtendedLaunch),
    WITH_TWIN(cuGraphLaunch, Call::kGraphLaunch),
    WITH_TWIN(cuStreamBeginCapture, Call::kBeginCapture),
    WITH_TWIN(cuStreamBeginCapture_v2, Call::kBeginCapture),
    WITH_TWIN(cuStreamBeginCaptureToGraph, Call::kBeginCapture),
    WITH_TWIN(cuStreamEndCapture, Call::kEndCapture),
};

constexpr auto kLongestWait = std::chrono::seconds(10);

inline Call kind_of(CUpti_CallbackId id) {
  for (const auto& [known, call] : kCalls) {
    if (known == id) return call;
  }
  return Call::kOther;
}

}  // namespace gpuprof
