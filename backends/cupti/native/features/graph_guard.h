// Launches an empty kernel before a graph goes to the GPU, to get round a use after free in CUPTI 13.0.
//
// After a copy within the GPU, CUPTI keeps a pointer to that copy's timestamps until it traces the thread's next
// kernel. A graph that is uploaded, as by its first launch, writes through it. That spoils the copy's time or, once a
// flush has freed it, faults the GPU.
#pragma once

#include <array>
#include <mutex>
#include <set>

#include "session.h"

namespace gpuprof {

class GraphGuard {
 public:
  // While tracing comes on, the empty kernel may be untraced and of no use. So every launch then gets one.
  enum class Tracing { kOff, kComingOn, kOn };

  explicit GraphGuard(Session& session);

  void watch();
  void set_tracing(Tracing tracing);
  void on_driver_call(CUpti_CallbackId id, const CUpti_CallbackData& site);

 private:
  enum class Role : uint8_t { kNone, kLaunches, kUploads, kInstantiates, kMayUpload, kChanges };
  struct GraphCall {
    Role role = Role::kNone;
    bool is_per_thread = false;
  };

  static Role role_of(const ApiCall& call);
  void enter(GraphCall call, const void* parameters);
  bool may_upload(CUgraphExec launched);
  void restore_record(CUpti_CallbackId id, const CUpti_CallbackData& site);

  Session& session_;
  Stream &calls_, &failed_;
  std::array<GraphCall, kCallIdLimit> calls_by_id_{};
  std::mutex mutex_;
  std::set<CUgraphExec> uploaded_;
  std::atomic<Tracing> tracing_{Tracing::kOff};
};

}  // namespace gpuprof
