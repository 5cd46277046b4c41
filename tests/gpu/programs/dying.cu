// Launches numbered kernels for a few seconds, and prints how many have finished, and when.
// usage: dying PACE ENDING SECONDS
//   PACE    bursts: a hundred short kernels, a wait and a rest.  busy: the GPU always has a long kernel to run.
//   ENDING  what happens after SECONDS, unless a signal came first.
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <string>

// The launch's number is its grid.
__global__ void numbered(long long cycles) {
  for (const long long begin = clock64(); !blockIdx.x && clock64() - begin < cycles;) {
  }
}

__global__ void stray(int* nowhere) { *nowhere = 1; }
__global__ void trapping() { __trap(); }

static double seconds() {
  timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

extern "C" int work(const char* pace, const char* ending_name, double duration) {
  const std::string ending = ending_name;
  const bool is_busy = std::string(pace) == "busy";
  cudaEvent_t done[2];
  for (auto& event : done) cudaEventCreate(&event);
  int launched = 0;
  for (const double end = seconds() + duration; seconds() < end;) {
    if (is_busy) {
      numbered<<<++launched, 1>>>(10'000'000);
      cudaEventRecord(done[launched % 2]);
      if (cudaEventSynchronize(done[(launched - 1) % 2])) return 9;
    } else {
      for (int count = 0; count < 100; ++count) numbered<<<++launched, 1>>>(0);
      if (cudaDeviceSynchronize()) return 9;
    }
    dprintf(STDOUT_FILENO, "%d %d %.6f\n", getpid(), launched - is_busy, seconds());
    if (!is_busy) usleep(20'000);
  }
  if (ending == "segfault") raise(SIGSEGV);
  if (ending == "_exit") _exit(0);
  if (ending == "illegal-address") stray<<<1, 1>>>(nullptr);
  if (ending == "trap") trapping<<<1, 1>>>();
  if (ending == "unnoticed") return stray<<<1, 1>>>(nullptr), usleep(300'000), 0;
  // Even after a fault, so that only the collector can tell.
  cudaDeviceSynchronize();
  return 0;
}

int main(int, char** arguments) { return work(arguments[1], arguments[2], std::atof(arguments[3])); }
