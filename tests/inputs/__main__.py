from .fuzzing import fuzz

fuzz()
