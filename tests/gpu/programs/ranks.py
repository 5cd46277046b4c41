"""One rank of a small job. `gloo`: rank 1 multiplies more. `nccl`: one rank, under gpuprof or torch.profiler."""

import sys

import torch
import torch.distributed as dist

import gpuprof

STEPS = 6


def uneven_steps():
    dist.init_process_group("gloo")
    matrix, gradients = torch.randn(4096, 4096, device="cuda"), torch.ones(1 << 18, device="cuda")
    for step in range(-1, STEPS):
        with gpuprof.range(f"step {step}" if step >= 0 else "warm-up"):
            for _ in range(24 if dist.get_rank() == 1 else 1):
                torch.mm(matrix, matrix)
            torch.cuda.synchronize()
            dist.all_reduce(gradients)


def nccl_calls(group):
    """Alone, NCCL only copies, unless it has to scale the values."""
    values = torch.ones(1000, device="cuda", dtype=torch.bfloat16)
    for each in (None, group, None):
        dist.all_reduce(values, dist.ReduceOp.AVG, each)
    dist.all_gather_into_tensor(torch.empty_like(values), values)
    dist.all_to_all_single(torch.empty_like(values), values)
    dist.batch_isend_irecv([dist.P2POp(dist.isend, values, 0), dist.P2POp(dist.irecv, torch.empty_like(values), 0)])
    torch.cuda.synchronize()


def nccl(trace=None):
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    group = dist.new_group([0])
    if trace is None:
        nccl_calls(group)
    else:
        with torch.profiler.profile(record_shapes=True) as theirs:
            nccl_calls(group)
        theirs.export_chrome_trace(trace)


{"gloo": uneven_steps, "nccl": nccl}[sys.argv[1]](*sys.argv[2:])
dist.destroy_process_group()
