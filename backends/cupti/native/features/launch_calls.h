// The driver calls that counters and stalls follow: launches, and the stream captures in which nothing runs.
#pragma once

#include <array>
#include <chrono>
#include <string_view>

#include "libraries.h"

namespace gpuprof {

enum class Call : uint8_t { kOther, kLaunch, kExtendedLaunch, kGraphLaunch, kBeginCapture, kEndCapture };

constexpr auto kMaxWait = std::chrono::seconds(10);

inline Call kind_of(const ApiCall& call) {
  std::string_view name = call.name;
  name = name.substr(0, name.rfind("_ptsz"));
  // Launches by their whole names, since their parameters are read.
  if (name == "cuLaunchKernel" || name == "cuLaunchCooperativeKernel") return Call::kLaunch;
  if (name == "cuLaunchKernelEx") return Call::kExtendedLaunch;
  // An upload runs the empty kernel of graph_guard.h.
  if (call.has_any({"cuGraphLaunch", "cuGraphUpload", "cuGraphInstantiateWithParams"})) return Call::kGraphLaunch;
  if (call.has_any({"cuStreamBeginCapture", "cuStreamBeginRecapture"})) return Call::kBeginCapture;
  return call.has_any({"cuStreamEndCapture"}) ? Call::kEndCapture : Call::kOther;
}

// Of a driver call. The first use must come before any callback, as it asks CUPTI for names.
inline Call kind_of(CUpti_CallbackId id) {
  static const auto kinds = [] {
    std::array<Call, kCallIdLimit> all{};
    for (const ApiCall& call : api_calls()) {
      if (call.is_driver()) all[call.id] = kind_of(call);
    }
    return all;
  }();
  return id < kinds.size() ? kinds[id] : Call::kOther;
}

}  // namespace gpuprof
