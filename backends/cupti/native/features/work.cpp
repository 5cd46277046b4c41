// Kernels, copies, fills and whole graphs. Later releases add to the end of CUDA 12.0's records, so a newer field
// needs a version check.
#include <cstring>
#include <unordered_map>

#include "cubins.h"
#include "graph_guard.h"
#include "session.h"
#include "stack_sizes.h"
#include "system.h"

namespace gpuprof {
namespace {

// All that repeats from launch to launch is written once, which keeps a kernel's row to 32 bytes.
#define SHAPE_FIELDS(F)                                                                                                \
  F(uint32_t, id)                                                                                                      \
  F(uint32_t, name)                                                                                                    \
  F(uint32_t, device)                                                                                                  \
  F(uint32_t, context)                                                                                                 \
  F(uint32_t, stream)                                                                                                  \
  F(uint32_t, graph)                                                                                                   \
  F(int32_t, grid_x) F(int32_t, grid_y) F(int32_t, grid_z) F(int32_t, block_x) F(int32_t, block_y) F(int32_t, block_z) \
      F(uint32_t, cluster_x) F(uint32_t, cluster_y) F(uint32_t, cluster_z) F(int32_t, static_shared_bytes)             \
          F(int32_t, dynamic_shared_bytes) F(uint32_t, local_bytes) F(uint16_t, registers) F(uint8_t, cache_requested) \
              F(uint8_t, cache_executed)
GPUPROF_ROW(ShapeRow, SHAPE_FIELDS);

#define KERNEL_FIELDS(F) \
  F(uint64_t, start) F(uint64_t, end) F(uint64_t, node) F(uint32_t, correlation) F(uint32_t, shape)
GPUPROF_ROW(KernelRow, KERNEL_FIELDS);

#define TRANSFER_FIELDS(F)                                                                            \
  F(uint64_t, start)                                                                                  \
  F(uint64_t, end)                                                                                    \
  F(uint64_t, node)                                                                                   \
  F(uint64_t, bytes)                                                                                  \
  F(uint32_t, correlation)                                                                            \
  F(uint32_t, device)                                                                                 \
  F(uint32_t, stream) F(uint32_t, graph) F(uint8_t, is_fill) F(uint8_t, direction) F(uint8_t, source) \
      F(uint8_t, destination) F(uint32_t, batch_size)
GPUPROF_ROW(TransferRow, TRANSFER_FIELDS);

#define REPLAY_FIELDS(F) \
  F(uint64_t, start)     \
  F(uint64_t, end) F(uint32_t, correlation) F(uint32_t, device) F(uint32_t, stream) F(uint32_t, graph)
GPUPROF_ROW(ReplayRow, REPLAY_FIELDS);

// A launch between an "on" and the next "off" must have a record.
#define TRACING_FIELDS(F) F(uint64_t, time) F(uint8_t, is_on)
GPUPROF_ROW(TracingRow, TRACING_FIELDS);

// CONCURRENT_KERNEL, because plain KERNEL would make the GPU run one kernel at a time.
constexpr CUpti_ActivityKind kKinds[] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                                         CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_MEMSET};
constexpr size_t kMaxShapesKept = 32768;
// The local memory of a kernel that was loaded before the capture.
constexpr uint32_t kUnknownBytes = UINT32_MAX;

// One record can stand for a batch of copies, from CUDA 12.8. 0 where the release does not say.
uint32_t batch_size(const CUpti_Activity& copy) {
  constexpr uint32_t kFirstVersionWithCount = 26;
  return cupti_version() >= kFirstVersionWithCount ? reinterpret_cast<const CUpti_ActivityMemcpy6&>(copy).copyCount : 0;
}

struct SameBytes {
  size_t operator()(const ShapeRow& shape) const {
    return std::hash<std::string_view>()({reinterpret_cast<const char*>(&shape), sizeof shape});
  }
  bool operator()(const ShapeRow& a, const ShapeRow& b) const { return std::memcmp(&a, &b, sizeof a) == 0; }
};

class Work : public Feature {
 public:
  explicit Work(Session& session)
      : has_whole_graphs_(session.plan.number("whole_graphs", 0)),
        names_(session.names),
        guard_(session),
        shapes_(session.spool.rows<ShapeRow>("cupti.shapes")),
        kernels_(session.spool.rows<KernelRow>("cupti.kernels")),
        transfers_(session.spool.rows<TransferRow>("cupti.transfers")),
        replays_(session.spool.rows<ReplayRow>("cupti.replays")),
        tracing_(session.spool.rows<TracingRow>("cupti.tracing")) {
    session.spool.log(event("library").text("path", cupti_path()));
    session.watch(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_LOADED);
  }

  void on_callback(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) override {
    // This comes after counters and stalls, so the guard's kernel runs in the turn that they take for the graph.
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API) guard_.on_driver_call(id, *static_cast<const CUpti_CallbackData*>(data));
    const auto* module = module_loaded(domain, id, data);
    if (module && id == CUPTI_CBID_RESOURCE_MODULE_LOADED) stacks_.add({module->pCubin, module->cubinSize});
  }

  // CUPTI crashes in the launch of a graph that was instantiated before it traced graphs whole. So that never pauses.
  bool may_start_late() const override { return !has_whole_graphs_; }

  void start() override {
    if (has_whole_graphs_) check(CUPTI(cuptiActivityEnable)(CUPTI_ACTIVITY_KIND_GRAPH_TRACE), "trace graphs whole");
    guard_.watch();
    set_tracing(true);
  }

  void stop() override {
    set_tracing(false);
    if (has_whole_graphs_) CUPTI(cuptiActivityDisable)(CUPTI_ACTIVITY_KIND_GRAPH_TRACE);
  }

  void set_tracing(bool on) override {
    if (on) {
      guard_.set_tracing(GraphGuard::Tracing::kComingOn);
      for (const auto kind : kKinds) check(CUPTI(cuptiActivityEnable)(kind), "trace the GPU");
    }
    tracing_.append(TracingRow{now_ns(), on});
    if (!on) {
      for (const auto kind : kKinds) CUPTI(cuptiActivityDisable)(kind);
    }
    guard_.set_tracing(on ? GraphGuard::Tracing::kOn : GraphGuard::Tracing::kOff);
  }

  bool on_record(const CUpti_Activity& record) override {
    switch (record.kind) {
      case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
      case CUPTI_ACTIVITY_KIND_KERNEL:
        return add_kernel(reinterpret_cast<const CUpti_ActivityKernel9&>(record));
      case CUPTI_ACTIVITY_KIND_MEMCPY:
        return add_copy(reinterpret_cast<const CUpti_ActivityMemcpy5&>(record), batch_size(record));
      case CUPTI_ACTIVITY_KIND_MEMCPY2:
        return add_copy(reinterpret_cast<const CUpti_ActivityMemcpyPtoP4&>(record), 0);
      case CUPTI_ACTIVITY_KIND_MEMSET:
        return add_fill(reinterpret_cast<const CUpti_ActivityMemset4&>(record));
      case CUPTI_ACTIVITY_KIND_GRAPH_TRACE:
        return add_replay(reinterpret_cast<const CUpti_ActivityGraphTrace&>(record));
      default:
        return false;
    }
  }

 private:
  bool add_kernel(const CUpti_ActivityKernel9& k) {
    ShapeRow shape{0,
                   names_.id(k.name),
                   k.deviceId,
                   k.contextId,
                   k.streamId,
                   k.graphId,
                   k.gridX,
                   k.gridY,
                   k.gridZ,
                   k.blockX,
                   k.blockY,
                   k.blockZ,
                   k.clusterX,
                   k.clusterY,
                   k.clusterZ,
                   k.staticSharedMemory,
                   k.dynamicSharedMemory,
                   k.localMemoryPerThread,
                   k.registersPerThread,
                   k.cacheConfig.config.requested,
                   k.cacheConfig.config.executed};
    if (shape_ids_.size() >= kMaxShapesKept) shape_ids_.clear();
    const auto [known, is_new] = shape_ids_.try_emplace(shape, next_shape_id_);
    if (is_new) {
      // A kill can come before the log has said which calls were the collector's own.
      if (k.name && std::strcmp(k.name, kEmptyKernel) == 0) return shape_ids_.erase(known), true;
      shape.id = next_shape_id_++;
      const auto stack = stacks_.find(k.name ? k.name : "", k.registersPerThread);
      if (stack || !shape.local_bytes) shape.local_bytes = std::max(shape.local_bytes, stack.value_or(kUnknownBytes));
      shapes_.append(shape);
    }
    kernels_.append(KernelRow{k.start, k.end, k.graphNodeId, k.correlationId, known->second});
    return true;
  }

  template <class Copy>
  bool add_copy(const Copy& c, uint32_t batch_size) {
    transfers_.append(TransferRow{c.start, c.end, c.graphNodeId, c.bytes, c.correlationId, c.deviceId, c.streamId,
                                  c.graphId, 0, c.copyKind, c.srcKind, c.dstKind, batch_size});
    return true;
  }

  bool add_fill(const CUpti_ActivityMemset4& f) {
    transfers_.append(TransferRow{f.start, f.end, f.graphNodeId, f.bytes, f.correlationId, f.deviceId, f.streamId,
                                  f.graphId, 1, 0, 0, static_cast<uint8_t>(f.memoryKind), 0});
    return true;
  }

  bool add_replay(const CUpti_ActivityGraphTrace& g) {
    replays_.append(ReplayRow{g.start, g.end, g.correlationId, g.deviceId, g.streamId, g.graphId});
    return true;
  }

  const bool has_whole_graphs_;
  Names& names_;
  GraphGuard guard_;
  StackSizes stacks_;
  Stream &shapes_, &kernels_, &transfers_, &replays_, &tracing_;
  std::unordered_map<ShapeRow, uint32_t, SameBytes, SameBytes> shape_ids_;
  uint32_t next_shape_id_ = 0;
};

const RegisterFeature registered([](Session& session) -> std::unique_ptr<Feature> {
  return session.plan.number("gpu_work", 1) ? std::make_unique<Work>(session) : nullptr;
});

}  // namespace
}  // namespace gpuprof
