// The devices and contexts that the program uses. Nothing here starts CUDA or creates a context.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <set>

#include "libraries.h"
#include "spool.h"

namespace gpuprof {

// The collector's own kernel, which no result lists.
inline constexpr char kEmptyKernel[] = "gpuprof_empty";
// Into the current context. Null if the driver cannot compile it.
CUfunction load_empty_kernel();
void launch_empty_kernel(CUstream stream);

// While one lives, this thread's CUDA calls are the collector's own. The converter leaves them out, with any
// GPU work that they launch.
class OwnCalls {
 public:
  explicit OwnCalls(Spool& spool);
  ~OwnCalls();
  static bool in_progress();

 private:
  Spool& spool_;
  const uint64_t since_ns_;
};

class Gpus {
 public:
  explicit Gpus(Spool& spool) : spool_(spool) {}

  // For a capture that starts after CUDA did.
  void adopt_existing_contexts();
  void on_cuda_started() { cuda_started_ = true; }
  void on_context_created(CUcontext context);
  void on_context_destroyed(CUcontext context);

  // Calls `action` with each live context current, as the collector's own calls.
  void for_each_context(const std::function<void(CUcontext)>& action);
  void synchronize();
  // States a fault that the program has met as a loss, once.
  void report_fault();
  // For a fault that no call of the program has met. It does not wait for the GPU.
  void ask_for_fault();
  bool has_faulted() const { return has_faulted_; }
  // Has CUPTI do its first-launch work now, rather than in the program's first launch.
  void warm_up();
  // Logs the devices, once the program has started CUDA.
  void describe();

 private:
  Spool& spool_;
  std::mutex mutex_;
  std::set<CUcontext> contexts_;
  std::atomic<bool> cuda_started_{false}, described_{false}, has_faulted_{false};
};

}  // namespace gpuprof
