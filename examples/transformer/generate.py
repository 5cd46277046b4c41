"""Generate text with GPT-2, a request at a time. The weights are random, so nothing is downloaded."""

import argparse
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel

import gpuprof

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--static-cache", action="store_true", help="lets transformers compile the loop into a CUDA graph")
parser.add_argument("--layers", type=int, default=12)
parser.add_argument("--tokens", type=int, default=64)
parser.add_argument("--requests", type=int, default=6)
options = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
with torch.device(device):
    model = GPT2LMHeadModel(GPT2Config(n_layer=options.layers)).to(torch.bfloat16).eval()
    prompt = torch.randint(50257, (1, 32))

for _ in range(options.requests):
    began = time.perf_counter()
    with gpuprof.range("step"):
        text = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=options.tokens,
            min_new_tokens=options.tokens,
            pad_token_id=model.config.eos_token_id,
            cache_implementation="static" if options.static_cache else None,
        ).tolist()[0]
    print(f"{len(text)} tokens, ending {text[-3:]}, {(time.perf_counter() - began) * 1e3:.1f} ms")
