// One line on standard error for each kernel, when the program next waits for the GPU.
#include <cxxabi.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "session.h"
#include "system.h"

namespace gpuprof {
namespace {

constexpr size_t kMaxWaiting = 16384;

struct Line {
  uint64_t start;
  uint32_t correlation;
  std::string name, figures;
};

std::string readable(const std::string& name) {
  // Without the prefix, a kernel named `f` would be read as the type `float`.
  char* plain = name.rfind("_Z", 0) == 0 ? abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr) : nullptr;
  std::string text = plain ? plain : name;
  std::free(plain);
  std::replace_if(text.begin(), text.end(), [](unsigned char letter) { return letter < 0x20 || letter == 0x7f; }, '?');
  return text;
}

std::string figures(const CUpti_ActivityKernel9& k) {
  char time[32] = "no time", text[192];
  if (k.start && k.end >= k.start) std::snprintf(time, sizeof time, "%.3f us", (k.end - k.start) / 1e3);
  std::snprintf(text, sizeof text, "%14s  grid %dx%dx%d  block %dx%dx%d  %d registers  %d B shared", time, k.gridX,
                k.gridY, k.gridZ, k.blockX, k.blockY, k.blockZ, k.registersPerThread,
                k.staticSharedMemory + k.dynamicSharedMemory);
  return text;
}

class KernelLines : public Feature {
 public:
  explicit KernelLines(Session& session) : session_(session) {
    for (const ApiCall& call : api_calls()) {
      if (!call.is_driver() || !call.has_any({"Synchronize"})) continue;
      waits_for_all_[call.id] = call.has_any({"cuCtx"});
      is_wait_[call.id] = true;
    }
  }

  bool needs_cupti_at_once() const override { return false; }

  void start() override {
    for (CUpti_CallbackId id = 1; id < kCallIdLimit; ++id) {
      if (is_wait_[id]) session_.watch(CUPTI_CB_DOMAIN_DRIVER_API, id);
    }
  }

  void on_callback(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) override {
    if (domain != CUPTI_CB_DOMAIN_DRIVER_API || id >= kCallIdLimit || !is_wait_[id] || OwnCalls::in_progress()) return;
    if (static_cast<const CUpti_CallbackData*>(data)->callbackSite != CUPTI_API_EXIT) return;
    session_.catch_up(waits_for_all_[id]);
    print();
  }

  bool on_record(const CUpti_Activity& record) override {
    if (record.kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && record.kind != CUPTI_ACTIVITY_KIND_KERNEL) return false;
    const auto& kernel = reinterpret_cast<const CUpti_ActivityKernel9&>(record);
    const char* name = kernel.name ? kernel.name : "<name not recorded>";
    if (std::strcmp(name, kEmptyKernel) == 0) return false;
    std::unique_lock lock(mutex_);
    waiting_.push_back({kernel.start, kernel.correlationId, name, figures(kernel)});
    const bool is_due = is_stopped_ || waiting_.size() >= kMaxWaiting;
    lock.unlock();
    if (is_due) print();
    return false;
  }

  void stop() override {
    is_stopped_ = true;
    print();
  }

 private:
  void print() {
    std::lock_guard in_order(print_mutex_);
    std::vector<Line> lines;
    {
      std::lock_guard lock(mutex_);
      lines.swap(waiting_);
    }
    std::stable_sort(lines.begin(), lines.end(), [](const Line& a, const Line& b) { return a.start < b.start; });
    for (const Line& line : lines) {
      const std::string remarks = session_.remarks_on_kernel(line.correlation, line.name);
      dprintf(STDERR_FILENO, "gpuprof: %s  %s%s\n", line.figures.c_str(), readable(line.name).c_str(), remarks.c_str());
    }
  }

  Session& session_;
  bool is_wait_[kCallIdLimit] = {}, waits_for_all_[kCallIdLimit] = {};
  std::mutex mutex_, print_mutex_;
  std::vector<Line> waiting_;
  std::atomic<bool> is_stopped_{false};
};

const RegisterFeature registered([](Session& session) -> std::unique_ptr<Feature> {
  return session.plan.number("print_kernels", 0) ? std::make_unique<KernelLines>(session) : nullptr;
});

}  // namespace
}  // namespace gpuprof
