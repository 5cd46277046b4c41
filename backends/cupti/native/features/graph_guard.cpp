#include "graph_guard.h"

#include "call_row.h"
#include "system.h"

namespace gpuprof {
namespace {

// When this thread's call began, if calls of ours have been made inside it.
thread_local uint64_t since_ns = 0;

void inside_call(const std::function<void()>& action) {
  if (!since_ns) since_ns = now_ns();
  Session::without_callbacks(action);
}

}  // namespace

GraphGuard::GraphGuard(Session& session)
    : session_(session),
      calls_(session.spool.rows<CallRow>("cupti.calls")),
      failed_(session.spool.rows<FailedRow>("cupti.failed_calls")) {
  for (const ApiCall& call : api_calls()) {
    if (call.is_driver()) calls_by_id_[call.id] = {role_of(call), call.has_any({"_ptsz"})};
  }
}

GraphGuard::Role GraphGuard::role_of(const ApiCall& call) {
  if (call.has_any({"cuGraphLaunch"})) return Role::kLaunches;
  if (call.has_any({"cuGraphUpload"})) return Role::kUploads;
  if (call.has_any({"cuGraphInstantiateWithParams"})) return Role::kMayUpload;
  if (call.has_any({"cuGraphInstantiate"})) return Role::kInstantiates;
  // Destroying is among them, since the next graph may get the same address.
  const bool changes = call.has_any({"cuGraphExec", "cuGraphNodeSetEnabled"}) && !call.has_any({"Get"});
  return changes ? Role::kChanges : Role::kNone;
}

void GraphGuard::watch() {
  for (CUpti_CallbackId id = 1; id < kCallIdLimit; ++id) {
    if (calls_by_id_[id].role != Role::kNone) session_.watch(CUPTI_CB_DOMAIN_DRIVER_API, id);
  }
}

void GraphGuard::set_tracing(Tracing tracing) {
  std::lock_guard lock(mutex_);
  tracing_ = tracing;
  uploaded_.clear();
}

void GraphGuard::on_driver_call(CUpti_CallbackId id, const CUpti_CallbackData& site) {
  if (id >= kCallIdLimit || calls_by_id_[id].role == Role::kNone) return;
  if (site.callbackSite == CUPTI_API_EXIT) return restore_record(id, site);
  since_ns = 0;
  if (site.functionParams) enter(calls_by_id_[id], site.functionParams);
}

void GraphGuard::enter(GraphCall call, const void* parameters) {
  const auto guard = [&](CUstream stream) {
    if (tracing_ == Tracing::kOff) return;
    inside_call([&] { launch_empty_kernel(!stream && call.is_per_thread ? CU_STREAM_PER_THREAD : stream); });
  };
  if (call.role == Role::kLaunches) {
    const auto& launch = *static_cast<const cuGraphLaunch_params*>(parameters);
    if (may_upload(launch.hGraph)) guard(launch.hStream);
  } else if (call.role == Role::kUploads) {
    guard(static_cast<const cuGraphUpload_params*>(parameters)->hStream);
  } else if (call.role == Role::kChanges) {
    std::lock_guard lock(mutex_);
    uploaded_.erase(*static_cast<const CUgraphExec*>(parameters));
  } else {
    // Loading can wait for the GPU, and by the graph's launch a kernel there may be waiting for the graph.
    inside_call(load_empty_kernel);
    if (call.role != Role::kMayUpload) return;
    const auto* given = static_cast<const cuGraphInstantiateWithParams_params*>(parameters)->instantiateParams;
    if (given && (given->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD)) guard(given->hUploadStream);
  }
}

bool GraphGuard::may_upload(CUgraphExec launched) {
  std::lock_guard lock(mutex_);
  return tracing_ != Tracing::kOn || uploaded_.insert(launched).second;
}

// Among CUPTI's records of calls, ours take the place of the one that they were made in.
void GraphGuard::restore_record(CUpti_CallbackId id, const CUpti_CallbackData& site) {
  if (!since_ns || tracing_ == Tracing::kOff || !session_.plan.collects("calls")) return;
  const uint64_t end = now_ns();
  const uint32_t name = session_.names.id(call_name(CUPTI_CB_DOMAIN_DRIVER_API, id));
  calls_.append(CallRow{since_ns, end, name, thread_id(), site.correlationId});
  if (*static_cast<const CUresult*>(site.functionReturnValue)) failed_.append(FailedRow{end, site.correlationId});
}

}  // namespace gpuprof
