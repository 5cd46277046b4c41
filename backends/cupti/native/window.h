// When the capture records. Each switch is logged, and the converter cuts the profile to those times, so tracing
// may be on for longer than the window is open: switching it off only saves its cost.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "plan.h"
#include "spool.h"
#include "timer.h"

namespace gpuprof {

class Window {
 public:
  Window(const Plan& plan, Spool& spool, std::function<void(bool)> set_tracing);

  // Tracing is left alone before `begin` and after `end`.
  void begin();
  void end();

  // Before `begin`: whether the timer keeps tracing off for a while yet, in which case it counts as off.
  bool opens_later() {
    is_tracing_ = !(may_stop_tracing_ && timer_.is_first_far_off());
    return !is_tracing_;
  }

  void on_profiler_call(bool is_start);
  // Whether ranges of this name open the window, or are the steps of its schedule.
  bool follows(std::string_view range_name);
  void on_range(bool begins, uint64_t time);
  // For Python's pauses, ranges and steps, which it logs itself.
  void want_tracing(bool wanted);

  bool is_tracing() const { return is_tracing_; }
  // Whether to record now. Where tracing cannot be stopped there is no warm-up or margin, so it is exact.
  // It takes no lock, so any thread may ask at any time. False before `begin`: other threads may already be launching,
  // and a sampler would keep tracing from starting, as a batch of counters would take in the empty kernel.
  bool is_wanted() const { return has_begun_ && is_wanted_ && !is_paused_ && timer_.is_on(); }
  bool is_open() const { return is_open_; }
  bool has_seen_step();

 private:
  void set_open(bool open, uint64_t time);
  void take_wish(bool wanted);
  void apply();

  Stream& log_;
  const std::function<void(bool)> set_tracing_;
  const std::string range_name_;
  const int64_t skip_, warm_up_, record_, repeat_;
  const bool may_stop_tracing_;

  std::mutex mutex_;
  std::atomic<bool> is_tracing_{true}, is_open_, is_wanted_, is_paused_{false}, has_begun_{false};
  bool is_running_ = false;
  int64_t depth_ = 0, step_ = -1;
  std::set<std::string, std::less<>> other_names_;
  Timer timer_;
};

// What Python asked for last. It may ask before the program starts CUDA, when there is no window yet.
std::optional<bool>& early_tracing_wish();

}  // namespace gpuprof
