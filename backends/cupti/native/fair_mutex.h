// Serves threads in the order in which they asked. With std::mutex, one that unlocks and at once locks again wins
// against all that are still waking up, so a thread that launches without a pause would keep the others out.
// There is no plain `lock`: a holder may be inside a launch, and a capture that stops never learns of its end.
#pragma once

#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>

namespace gpuprof {

class FairMutex {
 public:
  bool try_lock() { return enter(kAlone, {}); }
  bool try_lock_for(std::chrono::seconds longest) { return enter(kAlone, longest); }
  bool try_lock_shared_for(std::chrono::seconds longest) { return enter(kShared, longest); }
  void unlock() { leave(kAlone); }
  void unlock_shared() { leave(kShared); }

 private:
  // How much of the room a holder takes.
  static constexpr int kAlone = 1 << 24, kShared = 1;

  bool enter(int share, std::chrono::seconds longest) {
    std::unique_lock guard(mutex_);
    const auto place = line_.emplace(line_.end());
    const bool is_in = place->wait_for(guard, longest, [&] { return place == line_.begin() && share <= room_; });
    if (is_in) room_ -= share;
    line_.erase(place);
    wake_first();
    return is_in;
  }

  void leave(int share) {
    const std::lock_guard guard(mutex_);
    room_ += share;
    wake_first();
  }

  void wake_first() {
    if (!line_.empty()) line_.front().notify_one();
  }

  std::mutex mutex_;
  std::list<std::condition_variable> line_;
  int room_ = kAlone;
};

}  // namespace gpuprof
