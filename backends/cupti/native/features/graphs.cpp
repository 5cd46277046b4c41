// When and where each graph node was captured, and which nodes are copies of it. Replays cost nothing more.
#include <link.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "launch_calls.h"
#include "session.h"
#include "system.h"

namespace gpuprof {
namespace {

// `original` is 0 for a node that was made anew.
#define NODE_FIELDS(F) F(uint64_t, time) F(uint64_t, node) F(uint64_t, original) F(uint32_t, thread)
GPUPROF_ROW(NodeRow, NODE_FIELDS);

uint64_t id_of(CUgraphNode node) {
  uint64_t id = 0;
  return node && CUPTI(cuptiGetGraphNodeId)(node, &id) == CUPTI_SUCCESS ? id : 0;
}

constexpr CUpti_CallbackId kInstantiations[] = {CUPTI_DRIVER_TRACE_CBID_cuGraphInstantiateWithFlags,
                                                CUPTI_DRIVER_TRACE_CBID_cuGraphInstantiateWithParams,
                                                CUPTI_DRIVER_TRACE_CBID_cuGraphInstantiateWithParams_ptsz};

// 0 for any other driver call.
uint64_t instantiation_flags(CUpti_CallbackId id, const void* data) {
  const void* given = static_cast<const CUpti_CallbackData*>(data)->functionParams;
  if (!given || !std::count(std::begin(kInstantiations), std::end(kInstantiations), id)) return 0;
  if (id == kInstantiations[0]) return static_cast<const cuGraphInstantiateWithFlags_params*>(given)->flags;
  const auto* parameters = static_cast<const cuGraphInstantiateWithParams_params*>(given)->instantiateParams;
  return parameters ? parameters->flags : 0;
}

// PyTorch and JAX have no way to launch a graph from a kernel.
bool runs_on_framework() {
  const auto is_framework = [](dl_phdr_info* library, size_t, void*) -> int {
    return std::strstr(library->dlpi_name, "libtorch_cuda") || std::strstr(library->dlpi_name, "xla_cuda_plugin");
  };
  return dl_iterate_phdr(is_framework, nullptr);
}

class Graphs : public Feature {
 public:
  explicit Graphs(Session& session) : session_(session), nodes_(session.spool.rows<NodeRow>("cupti.graph_nodes")) {
    for (const ApiCall& call : api_calls()) {
      if (call.is_driver() && call.has_any({"BeginRecapture"})) recaptures_.push_back(call.id);
      if (call.is_driver() && kind_of(call) == Call::kEndCapture) capture_ends_.push_back(call.id);
    }
  }

  // Operators are recorded around a capture even before a window. And a graph that launches others faults on the GPU
  // if it was built before CUPTI started.
  bool needs_cupti_at_once() const override { return session_.plan.collects("ops") || !runs_on_framework(); }

  void start() override {
    session_.watch(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED);
    session_.watch(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED);
    for (const auto id : kInstantiations) session_.watch(CUPTI_CB_DOMAIN_DRIVER_API, id);
    for (const auto id : recaptures_) session_.watch(CUPTI_CB_DOMAIN_DRIVER_API, id);
    for (const auto id : capture_ends_) session_.watch(CUPTI_CB_DOMAIN_DRIVER_API, id);
  }

  void on_callback(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) override {
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API &&
        instantiation_flags(id, data) & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH && !has_device_launch_.exchange(true))
      session_.spool.log(event("device_launchable_graph"));
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API) follow_recapture(id, *static_cast<const CUpti_CallbackData*>(data));
    const bool is_clone = id == CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED;
    if (domain != CUPTI_CB_DOMAIN_RESOURCE || !(is_clone || id == CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED)) return;
    const auto* graph = static_cast<CUpti_GraphData*>(static_cast<const CUpti_ResourceData*>(data)->resourceDescriptor);
    const uint64_t node = graph ? id_of(graph->node) : 0;
    const uint64_t original = node && is_clone ? id_of(graph->originalNode) : 0;
    if (node && (original || !is_clone)) nodes_.append(NodeRow{now_ns(), node, original, thread_id()});
  }

 private:
  // Its launches update the nodes of an existing graph: they neither run nor make a node.
  void follow_recapture(CUpti_CallbackId id, const CUpti_CallbackData& call) {
    static thread_local uint64_t since_ns = 0;
    if (call.callbackSite != CUPTI_API_EXIT) return;
    if (std::count(recaptures_.begin(), recaptures_.end(), id)) {
      if (*static_cast<const CUresult*>(call.functionReturnValue) == CUDA_SUCCESS) since_ns = now_ns();
    } else if (since_ns && std::count(capture_ends_.begin(), capture_ends_.end(), id)) {
      session_.spool.log(event("recapture").number("from", std::exchange(since_ns, 0)).number("to", now_ns()));
    }
  }

  std::vector<CUpti_CallbackId> recaptures_, capture_ends_;
  std::atomic<bool> has_device_launch_{false};
  Session& session_;
  Stream& nodes_;
};

const RegisterFeature registered([](Session& session) -> std::unique_ptr<Feature> {
  return std::make_unique<Graphs>(session);
});

}  // namespace
}  // namespace gpuprof
