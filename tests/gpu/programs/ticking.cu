// Steps of two launches, each inside an NVTX range, until standard input ends. A launch's number is its grid.
// It prints the system clock before and after each launch, and fails if a signal reaches it.
#include <nvtx3/nvToolsExt.h>
#include <poll.h>
#include <unistd.h>

#include <cstdio>
#include <ctime>

__global__ void tick() {}

static long long now() {
  timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(int, char** arguments) {
  FILE* times = fopen(arguments[1], "w");
  cudaFree(nullptr);
  puts("ready"), fflush(stdout);
  pollfd input{STDIN_FILENO, POLLIN, 0};
  for (int number = 0; !poll(&input, 1, 0);) {
    nvtxRangePushA("step");
    for (int half = 0; half < 2; ++half) {
      const long long before = now();
      tick<<<++number, 1>>>();
      fprintf(times, "%d %lld %lld\n", number, before, now());
      usleep(5000);
    }
    cudaDeviceSynchronize();
    nvtxRangePop();
  }
  fclose(times);
  return cudaDeviceSynchronize();
}
