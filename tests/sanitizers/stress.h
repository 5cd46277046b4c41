// What the stress programs share.
#pragma once

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#define REQUIRE(condition) \
  ((condition) ? void() : (std::fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #condition), std::abort()))

// Calls `round(lane, number)` without end in each lane, on a new thread every few rounds.
class Crowd {
 public:
  template <class Round>
  Crowd(int lanes, Round round) {
    for (int lane = 0; lane < lanes; ++lane) {
      threads_.emplace_back([=] {
        for (int number = 0; !is_stopping_;) {
          std::thread([&] {
            do {
              round(lane, number);
              rounds_.fetch_add(1, std::memory_order_relaxed);
            } while (++number % 8 && !is_stopping_);
          }).join();
        }
      });
    }
  }

  ~Crowd() {
    is_stopping_ = true;
    for (auto& thread : threads_) thread.join();
  }

  // Relaxed, since ordering the threads here would hide their races.
  void await_rounds(long count) const {
    for (const long goal = rounds() + count; rounds() < goal;) usleep(200);
  }

 private:
  long rounds() const { return rounds_.load(std::memory_order_relaxed); }

  std::atomic<bool> is_stopping_{false};
  std::atomic<long> rounds_{0};
  std::vector<std::thread> threads_;
};

inline bool is_forked_child = false;

// A child has lost the threads whose stacks point at their memory.
extern "C" __attribute__((visibility("default"))) int __lsan_is_turned_off() { return is_forked_child; }

// Not while a Crowd runs: the sanitizers' own allocators do not survive a fork that finds them locked.
template <class Body>
void in_forked_child(Body body) {
  const pid_t child = fork();
  if (!child) {
    is_forked_child = true;
    alarm(60);
    body();
    std::exit(0);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

template <class Function>
Function* function_of(void* library, const char* name) {
  void* address = dlsym(library, name);
  REQUIRE(address);
  return reinterpret_cast<Function*>(address);
}
