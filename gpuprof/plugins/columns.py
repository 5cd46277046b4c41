"""The part of the plugin API that works on whole columns. It loads Arrow, so import it only to convert or read."""

from gpuprof.schema.names import readable_name, readable_names
from gpuprof.store.columns import lookup_text, null_where, span_columns
from gpuprof.store.recording import Part, Recording

__all__ = ["Part", "Recording", "lookup_text", "null_where", "readable_name", "readable_names", "span_columns"]
