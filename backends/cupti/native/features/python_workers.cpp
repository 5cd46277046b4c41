// Python's forked multiprocessing workers end in os._exit, which runs no exit handler, so an injected collector would
// lose their last records: all of them, in a short worker. Such a worker is made to end the recording first.
#include <dlfcn.h>

#include "session.h"

namespace gpuprof {
namespace {

constexpr int kFileInput = 257;  // Py_file_input
constexpr char kScript[] = R"(
import os, sys

def leave(status, leave=os._exit):
    try:
        import ctypes
        ctypes.CDLL(library).gpuprof_stop_at_exit()
    finally:
        leave(status)

library = os.environ.get("CUDA_INJECTION64_PATH")
processes = sys.modules.get("multiprocessing.process")
if library and hasattr(processes, "parent_process") and processes.parent_process():
    os._exit = leave
)";

// Null in a program that is not Python.
template <class Function>
Function* python(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

// The interpreter calls this on its main thread, between two bytecodes.
int run_script(void*) {
  const auto new_dict = python<void*()>("PyDict_New");
  const auto run = python<void*(const char*, int, void*, void*, void*)>("PyRun_StringFlags");
  const auto release = python<void(void*)>("Py_DecRef");
  if (!new_dict || !run || !release) return 0;
  void* const names = new_dict();
  void* const result = names ? run(kScript, kFileInput, names, names, nullptr) : nullptr;
  release(result);
  release(names);
  return result ? 0 : -1;  // a KeyboardInterrupt that arrived just now goes on to the program
}

class PythonWorkers : public Feature {
 public:
  bool needs_cupti_at_once() const override { return false; }

  void start() override {
    const auto is_running = python<int()>("Py_IsInitialized");
    const auto schedule = python<int(int (*)(void*), void*)>("Py_AddPendingCall");
    if (is_running && schedule && is_running()) schedule(run_script, nullptr);
  }
};

const RegisterFeature registered([](Session& session) -> std::unique_ptr<Feature> {
  return session.how == Session::Start::kInjected ? std::make_unique<PythonWorkers>() : nullptr;
});

}  // namespace
}  // namespace gpuprof
