#include "timer.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <utility>

#include "system.h"

namespace gpuprof {
namespace {

constexpr int64_t kNever = int64_t{1} << 62;
// Enough for this thread to wake, and for a launch that lies across an edge to finish.
constexpr int64_t kMarginNs = 2'000'000;
// The first time, CUPTI has to start, and to set up its buffers on the GPU.
constexpr int64_t kFirstLeadNs = 600'000'000;
// The system clock can be set meanwhile.
constexpr int64_t kMaxSleepNs = 1'000'000'000;
constexpr int64_t kSignalPollNs = 100'000'000;

}  // namespace

Timer::Timer(const Plan& plan, Stream& log, bool must_be_punctual, std::function<void()> on_change)
    : log_(log),
      on_change_(std::move(on_change)),
      is_used_(plan.number("timer_origin_ns", 0)),
      must_be_punctual_(must_be_punctual),
      origin_(plan.number("timer_origin_ns", 0)),
      every_(plan.number("timer_every_ns", 0)),
      margin_(must_be_punctual ? kMarginNs : 0),
      first_{plan.number("timer_from_ns", kNever), plan.number("timer_until_ns", kNever)},
      signals_path_(plan.text("timer_signals")),
      lead_(margin_) {}

bool Timer::is_first_far_off() {
  if (!is_used_) return false;
  read_signals();
  const bool is_far_off = first_ending_after(now() - margin_).from - kFirstLeadNs > now();
  if (is_far_off) lead_ = kFirstLeadNs;
  return is_far_off;
}

void Timer::start() {
  if (!is_used_) return;
  thread_ = quiet_thread("gpuprof-window", [this, next_look = look()] { follow(next_look); });
}

void Timer::stop() {
  {
    std::lock_guard lock(mutex_);
    is_stopping_ = true;
    stopping_.notify_one();
  }
  if (thread_.joinable()) thread_.join();
}

int64_t Timer::now() const { return int64_t(now_ns()) - origin_; }

void Timer::read_signals() {
  if (signals_path_.empty()) return;
  const std::string text = read_file(signals_path_);
  for (size_t end; (end = text.find('\n', signal_bytes_read_)) != std::string::npos; signal_bytes_read_ = end + 1) {
    char* rest = nullptr;
    const int64_t from = std::strtoll(text.c_str() + signal_bytes_read_, &rest, 10);
    signalled_[from] = std::strtoll(rest, nullptr, 10);
  }
}

Timer::Stretch Timer::first_ending_after(int64_t time) const {
  Stretch found = first_;
  if (found.until <= time) {
    const int64_t shift = every_ ? ((time - first_.until) / every_ + 1) * every_ : 0;
    found = every_ ? Stretch{first_.from + shift, first_.until + shift} : Stretch{kNever, kNever};
  }
  for (const auto& [from, until] : signalled_) {
    if (until > std::max(time, from) && from < found.from) return {from, until};
  }
  return found;
}

// Switches as the time demands, and says when to look again.
int64_t Timer::look() {
  read_signals();
  const int64_t time = now();
  const Stretch stretch = first_ending_after(time - margin_);
  const bool is_on = time >= stretch.from - lead_, was_on = is_on_.exchange(is_on);
  if (time >= stretch.from) lead_ = margin_;
  if (is_on != was_on) never_throw(on_change_);
  // A process that was stopped, or short of processor time, did not trace all that it should have.
  const int64_t due = first_ending_after(std::exchange(last_look_, time)).from, ready = is_on ? now() : time;
  if (must_be_punctual_ && !was_on && due < ready)
    never_throw([&] { log_.append(event("late").number("since", origin_ + due).number("until", origin_ + ready)); });
  const int64_t edge = !is_on ? stretch.from - lead_ : lead_ > margin_ ? stretch.from : stretch.until + margin_;
  return std::min(edge, time + (signals_path_.empty() ? kMaxSleepNs : kSignalPollNs));
}

void Timer::follow(int64_t next_look) {
  std::unique_lock lock(mutex_);
  const auto left = [&] { return std::chrono::nanoseconds(std::min(next_look - now(), kMaxSleepNs)); };
  while (!stopping_.wait_for(lock, left(), [this] { return is_stopping_; })) next_look = look();
}

}  // namespace gpuprof
