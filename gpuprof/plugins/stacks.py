"""Source files as a profile names them: from the root of their project or package, and never with a home folder."""

import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

__all__ = ["LocalPaths", "SourceFile", "foreign_files"]

# Each keeps what follows it, under the name given.
_NOT_THE_USERS = (
    (re.compile(r".*/(?:site|dist)-packages/"), ""),
    (re.compile(r".*/lib(?:64)?/python3\.?\d+t?(?:\.zip)?/"), ""),
    (re.compile(r".*/torchinductor_[^/]*/(?:.*/)?|.*/[a-z0-9]{2}/(?=c[a-z0-9]{51}\.)"), "torchinductor/"),
    (re.compile(r".*/\.triton/(?:.*/)?"), "triton/"),
    (re.compile(r".*/(?=transformers_modules/|__autograph_generated)|.*/\.cache/"), ""),
    (re.compile(r".*/bin/(?=[^/.]+$)"), ""),
)
_HOME = re.compile(r"(?:.*?/)?(?:home\d*|homes|Users)/[^/]+/|/root/|/users/[^/]+/")
_CELL = re.compile(r"<stdin|<ipython-input|<python-input")
_PROJECT_MARKS = (".git", "pyproject.toml", "setup.py")
_OWN = Path(__file__).parents[1]
# These are often run from a checkout.
_FRAMEWORKS = re.compile(r"gpuprof(_\w+)?|torch|triton|jax|cupy")
_CHECKOUT = re.compile(r".*/(?=(?:torch|triton|jax|cupy)/[^/]+/)")
# torch.profiler cuts all of `sys.path` off, after which only its name tells a package from the user's folders.
_PACKAGES = re.compile(
    r"(?:(?:torch|triton|jax|cupy|gpuprof|pytorch|lightning|tensorflow|nvidia|flash|opentelemetry)\w*|_\w+|numpy|scipy|"
    r"pandas|pyarrow|sklearn|PIL|cv2|av|decord|librosa|soundfile|h5py|albumentations|kornia|timm|einops|transformers|"
    r"tokenizers|safetensors|huggingface_hub|datasets|webdataset|litdata|diffusers|accelerate|peft|trl|deepspeed|"
    r"megatron|apex|transformer_engine|xformers|bitsandbytes|deep_gemm|deep_ep|cutlass|aiter|vllm|sglang|sgl_kernel|"
    r"ray|numba|cuda|sympy|networkx|flax|optax|keras|mmcv|mmengine|tqdm|wandb|mlflow|tensorboard\w*|hydra|omegaconf|"
    r"yaml|click|typer|fire|absl|rich|loguru|pydantic\w*|msgspec|zmq|uvloop|uvicorn|fastapi|starlette|anyio|requests|"
    r"urllib3|fsspec|psutil|packaging|typing_extensions|wrapt|google|IPython|ipykernel\w*|traitlets|tornado|pytest|pluggy)"
)


class SourceFile(NamedTuple):
    """The columns of `frames` that follow from a path."""

    file: str
    is_user: bool


class LocalPaths:
    """For a program on this machine. Its project is the working directory, or a folder that looks like one."""

    def __init__(self, pid: int | None = None) -> None:
        """`pid` is the program's, if that is not this process."""
        self._home = Path(os.path.realpath(os.path.expanduser("~")))  # noqa: PTH111
        self._here = Path(os.sep)
        with suppress(OSError):  # a short program has ended already
            self._here = Path(f"/proc/{pid or 'self'}/cwd").readlink()
        self._known: dict[str, SourceFile] = {}

    def describe(self, path: str) -> SourceFile:
        """`path` is a code object's file name."""
        if path not in self._known:
            self._known[path] = _by_name(path) or self._by_place(self._here / os.path.normpath(path))
        return self._known[path]

    def _by_place(self, path: Path) -> SourceFile:
        if path.is_relative_to(_OWN):
            return SourceFile(str(path.relative_to(_OWN.parent)), False)
        # A library may generate a module in a temporary file, and name that after the module.
        if "." in path.stem and _PACKAGES.fullmatch(path.stem.partition(".")[0]):
            return SourceFile(path.name, False)
        package = path
        while package != package.parent and _exists(package.parent / "__init__.py"):
            package = package.parent
        if package != path and _FRAMEWORKS.fullmatch(package.name):
            return SourceFile(str(path.relative_to(package.parent)), False)
        root = next(self._projects(path), package.parent)
        # A folder that all share, such as /scratch, has the user's name further down.
        parts = path.relative_to(root).parts
        below = max((at + 1 for at, name in enumerate(parts[:-1]) if name == self._home.name), default=0)
        return SourceFile("/".join(parts[below:]), True)

    def _projects(self, path: Path) -> Iterator[Path]:
        home = _HOME.match(str(path))
        above = {*self._home.parents, *(Path(home[0]).parents if home else ())}
        folders = [each for each in path.parents if each not in above]
        yield from (each for each in folders if each == self._here)
        yield from (each for each in folders if any(_exists(each / mark) for mark in _PROJECT_MARKS))


def foreign_files(paths: Collection[str]) -> dict[str, SourceFile]:
    """For the paths in another tool's record of a process. Its project is the outermost folder that holds one."""
    plain = {path: _normalized(path) for path in paths}
    known = {path: _by_name(path) or _by_package(path) for path in plain.values()}
    folders = {path.rpartition("/")[0] for path, file in known.items() if not file}
    return {path: known[each] or SourceFile(_from_project(each, folders), True) for path, each in plain.items()}


def _normalized(path: str) -> str:
    if path.startswith("<") or not path:
        return path
    path = re.sub(r"^[A-Za-z]:/|^//", "/", os.path.normpath(path.replace("\\", "/")))
    # With / on `sys.path`, torch.profiler cuts that off too.
    return re.sub(r"^(?:\.\./)+|^(?=(?:home\d*|Users|root|tmp|usr|opt|mnt|scratch)/)", "/", path)


def _by_package(path: str) -> SourceFile | None:
    if found := path.startswith("/") and _CHECKOUT.match(path):
        return SourceFile(path[found.end() :], False)
    top = path.partition("/")[0].removesuffix(".py")
    is_library = top in sys.stdlib_module_names or _PACKAGES.fullmatch(top)
    return SourceFile(path, False) if is_library and not top.startswith("__") else None


def _from_project(path: str, folders: Collection[str]) -> str:
    home = _HOME.match(path)
    if not path.startswith("/"):
        return path[home.end() if home else 0 :]
    # A file in / or in a folder that all share, such as /home, makes no project of it.
    ends = (each.start() for each in re.finditer("/", path) if each.start() >= (home.end() - 1 if home else 1))
    return path[next((end for end in ends if path[:end] in folders), 0) + 1 :]


def _by_name(path: str) -> SourceFile | None:
    """For what is no file, and for files that are not the user's wherever they lie."""
    if path.startswith("<") or not path:
        # Some tools put a whole path, or a line of source, into such a name.
        label = re.match(r"<frozen [\w.]+>|<[\w-]{0,40}", path)
        return SourceFile(f"{label[0].rstrip('>')}>" if label else "<unknown>", bool(_CELL.match(path)))
    for pattern, prefix in _NOT_THE_USERS:
        if found := pattern.match(path):
            return SourceFile(prefix + path[found.end() :], False)
    return None


def _exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110  (it raises for no name, however odd)
