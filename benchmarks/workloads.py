"""The two PyTorch workloads that the GPU benchmarks share, and how they are timed."""

import time
from collections.abc import Callable

import torch


def tiny_launch() -> Callable[[], object]:
    """One kernel that is over long before the next can be launched: the worst case for a tracer."""
    values = torch.zeros(256, device="cuda")
    return lambda: values.add_(1)


def training_step() -> Callable[[], object]:
    """One AdamW step of a 6-layer transformer encoder: width 512, batch 16 x 256, bf16."""
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(512, 8, 2048, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 6).to("cuda", torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(16, 256, 512, device="cuda", dtype=torch.bfloat16)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).float().square().mean().backward()
        optimizer.step()

    return step


def seconds_each(work: Callable[[], object], count: int) -> float:
    """The mean over the whole stretch, so that a tool's rare pauses are paid for too."""
    for _ in range(max(count // 100, 2)):
        work()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count
