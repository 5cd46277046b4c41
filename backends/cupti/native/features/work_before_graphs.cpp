// Launches an empty kernel before a graph first runs, to get round a use after free in CUPTI 13.0.
//
// After a copy within the GPU, CUPTI keeps a pointer to that copy's timestamps until the thread next launches a kernel.
// A graph's first launch writes through it. That spoils the copy's time or, once a flush has freed it, faults the GPU.
// This file sorts after those of counters and stalls, so the kernel runs in the turn that they take for the graph.
#include <array>
#include <mutex>
#include <set>
#include <utility>

#include "call_row.h"
#include "session.h"
#include "system.h"

namespace gpuprof {
namespace {

enum class Role : uint8_t { kNone, kRuns, kInstantiates, kChanges };

Role role_of(const ApiCall& call) {
  if (call.has_any({"cuGraphLaunch", "cuGraphUpload"})) return Role::kRuns;
  if (call.has_any({"cuGraphInstantiate"})) return Role::kInstantiates;
  return call.has_any({"cuGraphExec"}) ? Role::kChanges : Role::kNone;
}

// When this thread's call began, if calls of ours have been made inside it.
thread_local uint64_t since_ns = 0;

class WorkBeforeGraphs : public Feature {
 public:
  explicit WorkBeforeGraphs(Session& session)
      : session_(session),
        calls_(session.plan.collects("calls") ? &session.spool.rows<CallRow>("cupti.calls") : nullptr) {}

  bool may_start_late() const override { return true; }

  void start() override {
    for (const ApiCall& call : api_calls()) {
      if (!call.is_driver() || role_of(call) == Role::kNone) continue;
      calls_by_id_[call.id] = {role_of(call), call.has_any({"_ptsz"}), call.has_any({"WithParams"})};
      session_.watch(call.domain, call.id);
    }
  }

  // A kernel that is not traced would not help.
  void set_tracing(bool on) override {
    std::lock_guard lock(mutex_);
    is_tracing_ = on;
    have_run_.clear();
  }

  void on_callback(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) override {
    if (domain != CUPTI_CB_DOMAIN_DRIVER_API || id >= kCallIdLimit || calls_by_id_[id].role == Role::kNone) return;
    const auto& site = *static_cast<const CUpti_CallbackData*>(data);
    if (site.callbackSite == CUPTI_API_EXIT) return restore_record(id, site);
    if (site.functionParams) enter(calls_by_id_[id], site.functionParams);
  }

 private:
  struct GraphCall {
    Role role = Role::kNone;
    bool is_per_thread = false, has_upload_stream = false;
  };

  void enter(const GraphCall& call, const void* parameters) {
    const auto launch_on = [&](CUstream stream) {
      inside_call([&] { launch_empty_kernel(!stream && call.is_per_thread ? CU_STREAM_PER_THREAD : stream); });
    };
    if (call.role == Role::kRuns) {
      const auto& run = *static_cast<const cuGraphLaunch_params*>(parameters);
      if (is_first_run(run.hGraph)) launch_on(run.hStream);
    } else if (call.role == Role::kChanges) {
      std::lock_guard lock(mutex_);
      have_run_.erase(*static_cast<const CUgraphExec*>(parameters));
    } else if (is_tracing_) {
      const auto* given = call.has_upload_stream
                              ? static_cast<const cuGraphInstantiateWithParams_params*>(parameters)->instantiateParams
                              : nullptr;
      // Loading can wait for the GPU, and by the graph's launch a kernel there may be waiting for the graph.
      given && given->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD ? launch_on(given->hUploadStream)
                                                                 : inside_call(load_empty_kernel);
    }
  }

  bool is_first_run(CUgraphExec graph) {
    std::lock_guard lock(mutex_);
    return is_tracing_ && have_run_.insert(graph).second;
  }

  static void inside_call(const std::function<void()>& action) {
    since_ns = now_ns();
    Session::without_callbacks(action);
  }

  // Among CUPTI's records of calls, ours take the place of the one that they were made in.
  void restore_record(CUpti_CallbackId id, const CUpti_CallbackData& site) {
    const uint64_t start = std::exchange(since_ns, 0);
    if (!start || !calls_) return;
    const uint32_t name = session_.names.id(call_name(CUPTI_CB_DOMAIN_DRIVER_API, id));
    calls_->append(CallRow{start, now_ns(), name, thread_id(), site.correlationId});
  }

  Session& session_;
  Stream* const calls_;
  std::array<GraphCall, kCallIdLimit> calls_by_id_{};
  std::mutex mutex_;
  std::set<CUgraphExec> have_run_;
  std::atomic<bool> is_tracing_{true};
};

const RegisterFeature registered([](Session& session) -> std::unique_ptr<Feature> {
  return session.plan.number("gpu_work", 1) ? std::make_unique<WorkBeforeGraphs>(session) : nullptr;
});

}  // namespace
}  // namespace gpuprof
