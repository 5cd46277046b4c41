// Drives the observers of PyTorch's operators and host memory from many threads, without Python.
// One translation unit, since PyTorch's headers take most of the time to build.
#include "operators.cpp"
#define gpuprof_start gpuprof_start_allocator
#define gpuprof_stop gpuprof_stop_allocator
#include "host_allocator.cpp"
#undef gpuprof_start
#undef gpuprof_stop

#include <ATen/ops/empty.h>

#include <string>

#include "stress.h"

namespace {

void work(int lane, int number) {
  RECORD_USER_SCOPE(lane % 2 ? "a \"scope\"\n" : "step");
  const at::Tensor tensor = at::empty({1 + lane, 1 + number % 50});
  const std::vector<c10::IValue> inputs{tensor,        at::Tensor(),  std::vector<at::Tensor>{tensor, tensor},
                                        number % 100,  0.5,           "text",
                                        c10::IValue(), tensor.sizes()};
  for (const auto scope : {at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION}) {
    RECORD_FUNCTION_WITH_SCOPE(scope, "aten::pretend", inputs, number);
  }
  usleep(100);
}

size_t take() {
  const char* bytes;
  size_t taken = 0;
  for (const int are_texts : {0, 1}) {
    const size_t size = gpuprof_take(are_texts, &bytes);
    taken += std::string(bytes, size).size();
  }
  return taken;
}

}  // namespace

int main() {
  size_t taken = 0;
  work(0, 0);
  REQUIRE(!gpuprof_start_allocator());
  {
    const Crowd crowd(4, work);
    for (int capture = 0; capture < 10; ++capture) {
      gpuprof_start(capture % 2), gpuprof_observe(true);
      for (int times = 0; times < 5; ++times) crowd.await_rounds(20), taken += take();
      gpuprof_stop(), gpuprof_observe(false);
    }
  }
  gpuprof_start(true), gpuprof_observe(true);
  in_forked_child([] { work(0, 0), REQUIRE(take() == 0); });
  gpuprof_stop_allocator();
  std::printf("%zu\n", taken);
}
