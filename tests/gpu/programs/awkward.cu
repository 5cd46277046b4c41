// Work of the kinds that trip profilers up, as a library for awkward.py. Every kernel ends by itself.
#include <cuda.h>
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

#define CHECK(call)                                                    \
  if (const int error = (call)) {                                      \
    std::fprintf(stderr, "line %d: CUDA error %d\n", __LINE__, error); \
    std::_Exit(99);                                                    \
  }
#define KERNEL extern "C" __global__ void
#define DRIVER(name) reinterpret_cast<decltype(&name)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))

__device__ unsigned long long executed;
__device__ int turns;

__device__ void count() { atomicAdd(&executed, 1); }

// True if the flag was set within so many cycles.
__device__ bool await(const volatile int* flag, long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {
    if (flag && *flag) return true;
  }
  return false;
}

KERNEL plain() { count(); }
KERNEL threaded() { count(); }
KERNEL spinning() { await(nullptr, 20'000); }
KERNEL node() { count(); }
KERNEL blocker(const int* flag) { await(flag, 20'000'000'000); }
KERNEL by_runtime_ex() {}
KERNEL by_runtime_cooperative() {}
KERNEL by_driver() {}
KERNEL by_driver_ex() {}
KERNEL by_driver_cooperative() {}
KERNEL by_driver_per_thread() {}

KERNEL ncclDevKernel_AllReduce_Sum_f32_RING_LL(const int* peer) {
  if (await(peer, 2'000'000'000)) count();
}

KERNEL overlapping() {
  cudaTriggerProgrammaticLaunchCompletion();
  await(nullptr, 1'000'000);
}

KERNEL condition(cudaGraphConditionalHandle handle, int iterations) {
  turns = iterations;
  cudaGraphSetConditional(handle, 1);
}

KERNEL body(cudaGraphConditionalHandle handle) {
  count();
  cudaGraphSetConditional(handle, --turns > 0);
}

KERNEL relaunching(cudaGraphExec_t graph) { cudaGraphLaunch(graph, cudaStreamGraphFireAndForget); }

namespace {

cudaStream_t stream;
int* flag;
std::vector<cudaGraphExec_t> graphs;
std::vector<std::thread>& threads = *new std::vector<std::thread>;
std::atomic<bool> is_over;
std::atomic<long> launched;

template <class Body>
cudaGraph_t captured(Body launch_nodes, cudaGraph_t graph = nullptr) {
  if (!graph) CHECK(cudaGraphCreate(&graph, 0));
  CHECK(cudaStreamBeginCaptureToGraph(stream, graph, nullptr, nullptr, 0, cudaStreamCaptureModeThreadLocal));
  launch_nodes();
  CHECK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

int instantiated(cudaGraph_t graph, unsigned long long flags = 0) {
  CHECK(cudaGraphInstantiate(&graphs.emplace_back(), graph, flags));
  return graphs.size() - 1;
}

CUfunction function_of(void (*kernel)()) {
  cudaFunction_t function;
  CHECK(cudaGetFuncBySymbol(&function, reinterpret_cast<void*>(kernel)));
  return function;
}

void load_and_unload() {
  CUmodule module;
  CUfunction function;
  CHECK(DRIVER(cuModuleLoadData)(&module, ".version 7.0\n.target sm_70\n.address_size 64\n.entry empty() { ret; }"));
  CHECK(DRIVER(cuModuleGetFunction)(&function, module, "empty"));
  CHECK(DRIVER(cuModuleUnload)(module));
}

}  // namespace

extern "C" {

void use() {
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CHECK(cudaMallocHost(&flag, sizeof *flag));
}

void synchronize() { CHECK(cudaDeviceSynchronize()); }

void launch(int times) {
  for (int i = 0; i < times; ++i) plain<<<1, 1, 0, stream>>>();
  CHECK(cudaGetLastError());
}

int kernels_executed() {
  unsigned long long value;
  synchronize();
  CHECK(cudaMemcpyFromSymbol(&value, executed, sizeof value));
  return value;
}

int free_device_mib() {
  size_t free, total;
  CHECK(cudaMemGetInfo(&free, &total));
  return free >> 20;
}

void launch_every_way() {
  cudaLaunchConfig_t config{1, 1, 0, stream};
  const CUlaunchConfig driver_config{1, 1, 1, 1, 1, 1, 0, stream};
  const auto per_thread =
      reinterpret_cast<decltype(&cuLaunchKernel)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernel_ptsz"));
  launch(1);
  CHECK(cudaLaunchKernelEx(&config, by_runtime_ex));
  CHECK(cudaLaunchCooperativeKernel(reinterpret_cast<void*>(by_runtime_cooperative), 1, 1, nullptr, 0, stream));
  CHECK(DRIVER(cuLaunchKernel)(function_of(by_driver), 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr));
  CHECK(DRIVER(cuLaunchKernelEx)(&driver_config, function_of(by_driver_ex), nullptr, nullptr));
  CHECK(DRIVER(cuLaunchCooperativeKernel)(function_of(by_driver_cooperative), 1, 1, 1, 1, 1, 1, 0, stream, nullptr));
  CHECK(per_thread(function_of(by_driver_per_thread), 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
}

// More threads than a block may have.
int launch_badly() {
  return DRIVER(cuLaunchKernel)(function_of(by_driver), 1, 1, 1, 2048, 1, 1, 0, stream, nullptr, nullptr);
}

// Programmatic dependent launch: each starts while the one before it runs, on the same stream.
void launch_overlapping(int times) {
  cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config{1, 1, 0, stream, &early, 1};
  for (int i = 0; i < times; ++i) CHECK(cudaLaunchKernelEx(&config, overlapping));
}

// Its peer answers only once the launch has returned, as another rank would that waits for this one.
void launch_collective() {
  *flag = 0;
  ncclDevKernel_AllReduce_Sum_f32_RING_LL<<<1, 1, 0, stream>>>(flag);
  *flag = 1;
  synchronize();
}

// Each has its own stream, and a grid that tells it from the others. With no `each`, they go on until joined.
void start_threads(int count, int each) {
  is_over = false;
  for (int number = 1; number <= count; ++number) {
    threads.emplace_back([=] {
      for (int i = 0; each ? i < each : !is_over; ++i, launched += number) {
        threaded<<<number, 1, 0, cudaStreamPerThread>>>();
        if (!each && i % 64 == 0) cudaStreamSynchronize(cudaStreamPerThread);
      }
      cudaStreamSynchronize(cudaStreamPerThread);
    });
  }
}

// Until `join_threads`, each keeps doing one kind of thing that takes the driver's lock.
void start_chores(int count, const char* kind) {
  is_over = false;
  for (int number = 0; number < count; ++number) {
    threads.emplace_back([chore = std::string(kind)] {
      const cudaStream_t own = cudaStreamPerThread;
      const size_t half = 1 << 19;
      char *memory, host[4096] = {};
      cudaGraph_t graph;
      cudaGraphExec_t replayed;
      CHECK(cudaMalloc(&memory, 2 * half));
      if (chore == "replay") {
        CHECK(cudaStreamBeginCapture(own, cudaStreamCaptureModeRelaxed));
        spinning<<<1, 1, 0, own>>>();
        CHECK(cudaStreamEndCapture(own, &graph));
        CHECK(cudaGraphInstantiate(&replayed, graph));
      }
      for (int i = 0; !is_over; ++i) {
        if (chore == "launch") spinning<<<1, 1, 0, own>>>();
        if (chore == "replay") CHECK(cudaGraphLaunch(replayed, own));
        if (chore == "fill") CHECK(cudaMemsetAsync(memory + i % 2, 1, half, own));
        if (chore == "copy") CHECK(cudaMemcpyAsync(memory + i % 2, memory + half, half / 2, cudaMemcpyDefault, own));
        if (chore == "upload") CHECK(cudaMemcpy(memory, host, sizeof host, cudaMemcpyDefault));
        if (chore == "allocate") CHECK(cudaFree(memory) || cudaMalloc(&memory, 2 * half));
        if (chore == "load") load_and_unload();
        if (chore == "wait") synchronize();
        if (i % 64 == 0) CHECK(cudaStreamSynchronize(own));
      }
    });
  }
}

// The number of blocks that they launched.
int join_threads() {
  is_over = true;
  for (auto& thread : threads) thread.join();
  threads.clear();
  return launched.exchange(0);
}

// Every thread has a buffer with an unfinished record in it, all at once.
void hold_buffers(int count) {
  launch(1);  // loading a kernel waits for the GPU
  synchronize();
  *flag = 0;
  cudaEvent_t released;
  cudaStream_t lanes[4];
  CHECK(cudaEventCreateWithFlags(&released, cudaEventDisableTiming));
  for (auto& lane : lanes) CHECK(cudaStreamCreateWithFlags(&lane, cudaStreamNonBlocking));
  blocker<<<1, 1, 0, stream>>>(flag);
  CHECK(cudaEventRecord(released, stream));
  for (auto& lane : lanes) CHECK(cudaStreamWaitEvent(lane, released));
  pthread_barrier_t all;
  pthread_barrier_init(&all, nullptr, count + 1);
  for (int number = 0; number < count; ++number) {
    threads.emplace_back([&, number] {
      plain<<<1, 1, 0, lanes[number % 4]>>>();
      pthread_barrier_wait(&all);
    });
  }
  pthread_barrier_wait(&all);
  *flag = 1;
  join_threads();
  synchronize();
}

static cudaGraph_t chain(int nodes) {
  return captured([=] {
    for (int i = 0; i < nodes; ++i) node<<<1, 1, 0, stream>>>();
  });
}

int make_graph(int nodes) { return instantiated(chain(nodes)); }

// `condition`, then `body`: once under an `if` node, or `iterations` times under a `while` node.
int make_conditional_graph(int is_loop, int iterations) {
  cudaGraph_t graph;
  cudaGraphConditionalHandle handle;
  cudaGraphNode_t first, conditional;
  size_t one = 1;
  CHECK(cudaGraphCreate(&graph, 0));
  CHECK(cudaGraphConditionalHandleCreate(&handle, graph));
  captured([=] { condition<<<1, 1, 0, stream>>>(handle, iterations); }, graph);
  CHECK(cudaGraphGetNodes(graph, &first, &one));
  cudaGraphNodeParams parameters{cudaGraphNodeTypeConditional};
  parameters.conditional.handle = handle;
  parameters.conditional.type = is_loop ? cudaGraphCondTypeWhile : cudaGraphCondTypeIf;
  parameters.conditional.size = 1;
  CHECK(cudaGraphAddNode(&conditional, graph, &first, nullptr, 1, &parameters));
  captured([=] { body<<<1, 1, 0, stream>>>(handle); }, parameters.conditional.phGraph_out[0]);
  return instantiated(graph);
}

// A graph whose one kernel launches another graph, of `nodes` kernels, from the GPU.
int make_relaunching_graph(int nodes) {
  const int number = instantiated(chain(nodes), cudaGraphInstantiateFlagDeviceLaunch);
  const cudaGraphExec_t launchable = graphs[number];
  CHECK(cudaGraphUpload(launchable, stream));
  return instantiated(captured([=] { relaunching<<<1, 1, 0, stream>>>(launchable); }));
}

void replay(int graph, int times) {
  for (int i = 0; i < times; ++i) CHECK(cudaGraphLaunch(graphs[graph], stream));
}

void copy_within_gpu() {
  static char* memory;
  if (!memory) CHECK(cudaMalloc(&memory, 16));
  CHECK(cudaMemcpyAsync(memory, memory + 8, 8, cudaMemcpyDeviceToDevice, stream));
}

void upload(int graph) { CHECK(cudaGraphUpload(graphs[graph], stream)); }

int make_uploaded_graph(int nodes) {
  cudaGraphInstantiateParams parameters{cudaGraphInstantiateFlagUpload, stream};
  CHECK(cudaGraphInstantiateWithParams(&graphs.emplace_back(), chain(nodes), &parameters));
  return graphs.size() - 1;
}

void name_thread() { nvtxNameOsThreadA(gettid(), "main"); }
void push(const char* name) { nvtxRangePushA(name); }
void pop() { nvtxRangePop(); }

}  // extern "C"
