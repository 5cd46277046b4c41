// Serves threads in the order in which they asked. With std::mutex, one that unlocks and at once locks again wins
// against all that are still waking up, so a thread that launches without a pause would keep the others out.
// Every wait has a limit: the holder may be inside a launch, and a capture that stops never learns of its end.
#pragma once

#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>

namespace gpuprof {

class FairMutex {
 public:
  bool try_lock_for(std::chrono::seconds longest) {
    std::unique_lock guard(mutex_);
    const auto place = line_.emplace(line_.end());
    if (place->wait_for(guard, longest, [&] { return place == line_.begin(); })) return true;
    line_.erase(place);
    return false;
  }

  bool try_lock() { return try_lock_for({}); }

  void unlock() {
    const std::lock_guard guard(mutex_);
    line_.pop_front();
    if (!line_.empty()) line_.front().notify_one();
  }

 private:
  std::mutex mutex_;
  // The first is the holder's.
  std::list<std::condition_variable> line_;
};

}  // namespace gpuprof
