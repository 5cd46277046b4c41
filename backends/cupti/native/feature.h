// One kind of thing that the collector records. Each lives under features/ and registers itself. They are
// started and called in the order of their files' paths.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "libraries.h"

namespace gpuprof {

class Session;

// Constructed before anything is recorded: create streams there.
class Feature {
 public:
  virtual ~Feature() = default;

  // Switch CUPTI on. Throwing Failure refuses the whole capture. Under injection, CUDA calls are unsafe here.
  virtual void start() {}
  // Whether `start` makes launches dearer for good. It then waits for the first window of a delay or a signal.
  virtual bool may_start_late() const { return false; }
  // If no feature does, CUPTI itself is left alone until that window.
  virtual bool needs_cupti_at_once() const { return !may_start_late(); }
  // On the program's own threads, for what any feature asked for with Session::watch.
  virtual void on_callback(CUpti_CallbackDomain, CUpti_CallbackId, const void* /*data*/) {}
  // On the writer thread. True if the record was this feature's.
  virtual bool on_record(const CUpti_Activity&) { return false; }
  // Move what CUPTI holds into the streams: four times a second, and `settled` after a wait for the GPU.
  virtual void drain(bool /*settled*/) {}
  // Save the cost of recording while the capture is paused, or its window is shut. On any thread.
  virtual void set_tracing(bool /*on*/) {}
  // For --print-kernels: words to add to this launch's line, which is printed just after a `drain`. On any thread.
  virtual std::string remark_on_kernel(uint32_t /*correlation*/, const std::string& /*mangled_name*/) { return ""; }
  // Switch CUPTI off, also after a `start` that failed or never came. Records may still follow.
  virtual void stop() {}
};

// Returns null where the plan does not ask for the feature.
using FeatureFactory = std::unique_ptr<Feature> (*)(Session&);

inline std::vector<FeatureFactory>& feature_factories() {
  static auto* factories = new std::vector<FeatureFactory>;
  return *factories;
}

struct RegisterFeature {
  explicit RegisterFeature(FeatureFactory factory) { feature_factories().push_back(factory); }
};

}  // namespace gpuprof
