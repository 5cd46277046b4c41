"""Train GPT-2 for a few steps. Weights and tokens are random, so nothing is downloaded."""

import argparse
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--bf16", action="store_true", help="run the forward pass under bf16 autocast")
parser.add_argument("--vocabulary", type=int, default=50257)
parser.add_argument("--layers", type=int, default=12)
parser.add_argument("--batch", type=int, default=32)
parser.add_argument("--steps", type=int, default=12)
options = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
with torch.device(device):
    model = GPT2LMHeadModel(GPT2Config(vocab_size=options.vocabulary, n_layer=options.layers)).train()
    tokens = torch.randint(50257, (options.batch, 512))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

for _ in range(options.steps):
    began = time.perf_counter()
    with torch.autocast(device, torch.bfloat16, enabled=options.bf16):
        loss = model(tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"loss {loss.item():.3f}, {(time.perf_counter() - began) * 1e3:.1f} ms")
