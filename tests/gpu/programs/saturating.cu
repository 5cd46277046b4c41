// Kernels of the form (in, out, n) that each saturate one cache or one arithmetic unit, with 528 blocks of 256.

// It sums a buffer over and over: where it fits decides which cache serves it.
template <bool kSkipsL1>
__device__ void reread(const float4* in, float* out, unsigned mask, int rounds) {
  float sum = 0;
  unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
#pragma unroll 8
  for (int round = 0; round < rounds; ++round, at += kSkipsL1 ? 135168 : 288) {
    float4 v = kSkipsL1 ? __ldcg(in + (at & mask)) : __ldca(in + (at & mask));
    sum += v.x + v.y + v.z + v.w;
  }
  if (sum == 7) *out = sum;
}

extern "C" __global__ void l2_bound(const float4* in, float* out, int) { reread<true>(in, out, (1 << 19) - 1, 2048); }

extern "C" __global__ void l1_bound(const float4* in, float* out, int) { reread<false>(in, out, (1 << 11) - 1, 8192); }

extern "C" __global__ void l1_scattered(const float* in, float* out, int) {
  float sum = 0;
#pragma unroll 8
  for (int round = 0; round < 1024; ++round) sum += __ldca(in + ((threadIdx.x * 32 + round * 33) & 8191));
  if (sum == 7) *out = sum;
}

extern "C" __global__ void l2_scattered(const float* in, float* out, int) {
  float sum = 0;
  unsigned at = (blockIdx.x * blockDim.x + threadIdx.x) * 32;
#pragma unroll 8
  for (int round = 0; round < 256; ++round) sum += __ldcg(in + ((at + round * 40968) & ((1 << 21) - 1)));
  if (sum == 7) *out = sum;
}

extern "C" __global__ void fp64_bound(const float* in, float* out, int) {
  double a = threadIdx.x, b = 1, c = 2;
#pragma unroll 16
  for (int round = 0; round < 4096; ++round) a = a * a + .1, b = b * b + a, c = c * c + b;
  if (c == 7) *out = c;
}

extern "C" __global__ void integer_bound(const float* in, float* out, int) {
  unsigned a = threadIdx.x, b = 1, c = 2;
#pragma unroll 16
  for (int round = 0; round < 4096; ++round) a ^= c >> 3, b ^= a >> 5, c ^= b >> 7;
  if (c == 7) *out = c;
}
