// One context's sampler, and the driver calls that it must not be switched under.
//
// To start or stop a sampler, CUPTI 13.0 takes its own lock and then the driver's. A call that runs or loads code takes
// them in the other order, so the two deadlock. Fills, copies and many other calls do that unseen.
#pragma once

#include <algorithm>
#include <atomic>
#include <bitset>
#include <cstring>
#include <memory>
#include <shared_mutex>

#include "fair_mutex.h"
#include "launch_calls.h"
#include "session.h"
#include "stalls_sampler.h"

namespace gpuprof {

constexpr CUdevice kNoDevice = -1;

// By name and by exclusion, so that the calls of newer releases are covered too.
inline std::bitset<Session::kCallIdLimit> calls_that_may_run_code() {
  constexpr const char* kOnlyWaitOrAsk[] = {"Synchronize", "Query",      "Current",     "cuCtxGet",   "cuDevice",
                                            "cuEvent",     "cuGet",      "cuInit",      "cuLink",     "cuPointer",
                                            "cuProfiler",  "cuStreamIs", "cuStreamGet", "cuTensorMap"};
  std::bitset<Session::kCallIdLimit> calls;
  for (CUpti_CallbackId id = 1; id < calls.size(); ++id) {
    const char* name = nullptr;
    if (CUPTI(cuptiGetCallbackName)(CUPTI_CB_DOMAIN_DRIVER_API, id, &name) != CUPTI_SUCCESS || !name) continue;
    calls[id] = std::none_of(std::begin(kOnlyWaitOrAsk), std::end(kOnlyWaitOrAsk),
                             [name](const char* part) { return std::strstr(name, part); });
  }
  return calls;
}

// After a failure there is no sampler, and it is not tried again.
struct Slot {
  // Each call that may run code shares this from entry to exit, and whoever switches the sampler holds it alone.
  FairMutex calls;
  std::mutex mutex;
  std::unique_ptr<Sampler> sampler;
  bool has_failed = false;
  uint32_t epoch = 0;
  uint64_t first_launch_ns = 0;
  std::atomic<uint64_t> last_launch_ns{0};
  std::atomic<bool> is_in_epoch{false};
  std::atomic<bool> has_unloaded{false};
  std::atomic<CUdevice> held_device{kNoDevice};

  void let_go() {
    sampler.reset();
    held_device = kNoDevice;
  }
};

// A thread's hold on `calls`, from the entry of a call to its exit. It goes without once the capture is over.
struct CallHold {
  CallHold(std::shared_ptr<Slot> of, uint32_t correlation, bool is_alone, const std::atomic<bool>& is_over)
      : slot(std::move(of)),
        correlation(correlation),
        alone_(slot->calls, std::defer_lock),
        shared_(slot->calls, std::defer_lock) {
    while (!is_over && !(is_alone ? alone_.try_lock_for(kLongestWait) : shared_.try_lock_for(kLongestWait))) {
    }
  }

  const std::shared_ptr<Slot> slot;
  const uint32_t correlation;

 private:
  std::unique_lock<FairMutex> alone_;
  std::shared_lock<FairMutex> shared_;
};

}  // namespace gpuprof
