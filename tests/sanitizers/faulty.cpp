// One fault of each kind, which shows that a sanitizer's report fails the run.
#include <climits>
#include <string_view>
#include <thread>

int* volatile block;
volatile int number = INT_MAX;

int main(int, char** arguments) {
  const std::string_view fault = arguments[1];
  if (fault == "heap-use-after-free") block = new int, delete block, number = *block;
  if (fault == "signed integer overflow") number = number + 1;
  if (fault == "detected memory leaks") std::thread([] { block = new int[9], block = nullptr; }).join();
  if (fault == "data race") {
    std::thread other([] { number = 1; });
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    number = 2;
    other.join();
  }
}
