// One context's sampler, and the launches that it must not be switched under.
#pragma once

#include <atomic>
#include <memory>
#include <shared_mutex>

#include "fair_mutex.h"
#include "launch_calls.h"
#include "stalls_sampler.h"

namespace gpuprof {

constexpr CUdevice kNoDevice = -1;

// After a failure there is no sampler, and it is not tried again.
struct Slot {
  // Every launch holds this from entry to exit, and whoever switches the sampler holds it alone. CUPTI 13.0 takes
  // its own lock and the driver's in one order to stop a sampler, and in the other to launch, so the two deadlock.
  FairMutex launches;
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

// A thread's hold on `launches`, from the entry of a call to its exit. It goes without once the capture is over.
struct LaunchHold {
  LaunchHold(std::shared_ptr<Slot> of, uint32_t correlation, bool is_alone, const std::atomic<bool>& is_over)
      : slot(std::move(of)),
        correlation(correlation),
        alone_(slot->launches, std::defer_lock),
        shared_(slot->launches, std::defer_lock) {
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
