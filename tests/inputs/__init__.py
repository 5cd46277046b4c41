"""Bad, huge, hostile and private input. `python -m tests.inputs --help` runs the fuzzer for longer."""
