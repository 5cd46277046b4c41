"""A cuBLAS bf16 GEMM and a Triton attention kernel, for the raw-PMA tests."""

import torch
import triton
import triton.language as tl

HEADS, TOKENS, WIDTH = 32, 2048, 64


@triton.jit
def attention(queries, keys, values, out, TOKENS: tl.constexpr, WIDTH: tl.constexpr, TILE: tl.constexpr):
    head = tl.program_id(1) * TOKENS * WIDTH
    tile = tl.arange(0, TILE)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    own = head + tl.program_id(0) * TILE * WIDTH + tile
    query = tl.load(queries + own)
    highest = tl.full([TILE], float("-inf"), tl.float32)
    total = tl.zeros([TILE], tl.float32)
    mixed = tl.zeros([TILE, WIDTH], tl.float32)
    for first in range(0, TOKENS, TILE):
        scores = tl.dot(query, tl.trans(tl.load(keys + head + first * WIDTH + tile))) * 0.125
        higher = tl.maximum(highest, tl.max(scores, 1))
        weights, fading = tl.exp(scores - higher[:, None]), tl.exp(highest - higher)
        total = total * fading + tl.sum(weights, 1)
        mixed = mixed * fading[:, None] + tl.dot(weights.to(tl.bfloat16), tl.load(values + head + first * WIDTH + tile))
        highest = higher
    tl.store(out + own, (mixed / total[:, None]).to(tl.bfloat16))


def prepare():
    """Returns the function that launches both, among many of PyTorch's small kernels."""
    matrix = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)
    queries, keys, values, out = torch.randn(4, HEADS, TOKENS, WIDTH, device="cuda", dtype=torch.bfloat16)

    def launch_all():
        for _ in range(4):
            matrix @ matrix
            attention[(TOKENS // 64, HEADS)](queries, keys, values, out, TOKENS, WIDTH, 64)
        small = matrix[0]
        for _ in range(40):
            small = (small.sin() + small.cos() * 2).softmax(0)
        torch.cuda.synchronize()

    launch_all()
    return launch_all


def launch_others():
    """Other kernels for the matrix units, in three more data types."""
    left, right = torch.ones(2, 3072, 2048, device="cuda")
    left.half() @ right.half().T
    one = torch.ones((), device="cuda")
    torch._scaled_mm(left.to(torch.float8_e4m3fn), right.to(torch.float8_e4m3fn).T, one, one, out_dtype=torch.half)
    torch.set_float32_matmul_precision("high")
    left.T @ right
    torch.cuda.synchronize()


if __name__ == "__main__":
    launch_others()
