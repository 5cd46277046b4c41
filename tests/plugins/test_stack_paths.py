import pytest

from gpuprof.plugins.stacks import LocalPaths, foreign_files


@pytest.mark.parametrize(
    ("path", "file", "is_user"),
    [
        ("/home/al/.venv/lib/python3.12/site-packages/torch/utils/data/a.py", "torch/utils/data/a.py", False),
        ("/usr/lib/python3/dist-packages/yaml/a.py", "yaml/a.py", False),
        ("/home/al/.pyenv/versions/3.13.0/lib/python3.13/json/decoder.py", "json/decoder.py", False),
        ("/tmp/torchinductor_al/ab/cabc.py", "torchinductor/cabc.py", False),
        (f"/scratch/al/cache/ab/c{'a' * 51}.py", f"torchinductor/c{'a' * 51}.py", False),
        ("/home/al/.cache/huggingface/modules/transformers_modules/m/a.py", "transformers_modules/m/a.py", False),
        ("/home/al/.venv/bin/torchrun", "torchrun", False),
        ("<frozen importlib._bootstrap>", "<frozen importlib._bootstrap>", False),
        ("<eval_with_key>.3 from /home/al/model.py:7 in forward", "<eval_with_key>", False),
        ("/tmp/torch_geometric.nn.conv_propagate_h6.py", "torch_geometric.nn.conv_propagate_h6.py", False),
        ("<stdin>", "<stdin>", True),
        ("/home/al/train.py", "train.py", True),
        ("/mnt/home/al/work/train.py", "train.py", True),
    ],
)
def test_paths_that_need_no_disk(monkeypatch, path, file, is_user):
    monkeypatch.chdir("/")
    assert LocalPaths().describe(path) == (file, is_user)


def test_a_file_is_named_from_its_project_or_package(monkeypatch, tmp_path):
    for name in ("al/repo/.git", "al/lib/nets/__init__.py", "al/pytorch/torch/__init__.py", "al/here/a.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.setenv("HOME", str(tmp_path / "al"))
    monkeypatch.chdir(tmp_path / "al/here")
    names = ("repo/src/a.py", "lib/nets/a.py", "pytorch/torch/a.py", "here/jobs/a.py")
    assert [LocalPaths().describe(f"{tmp_path}/al/{name}") for name in names] == [
        ("src/a.py", True),
        ("nets/a.py", True),
        ("torch/a.py", False),
        ("jobs/a.py", True),
    ]
    monkeypatch.chdir(tmp_path)
    assert LocalPaths().describe(f"{tmp_path}/al/here/a.py") == ("a.py", True)


@pytest.mark.parametrize(
    "files",
    [
        {"/scratch/al/job/train.py": "train.py", "/scratch/al/job/nets/a.py": "nets/a.py", "/data/bo/b.py": "b.py"},
        {"/home/run.py": "run.py", "/home/al/work/a.py": "a.py", "/run.py": "run.py", "home/bo/b.py": "b.py"},
        {"C:\\Users\\al\\job\\train.py": "train.py", "../../al/a.py": "a.py", "nets/a.py": "nets/a.py"},
        {"/home/al/jax/train.py": "train.py", "__main__.py": "__main__.py"},
    ],
)
def test_another_machines_project_is_found_among_its_paths(files):
    assert foreign_files(files) == {path: (file, True) for path, file in files.items()}


def test_another_machines_libraries():
    files = {name: name for name in ("threading.py", "torch/_ops.py", "PIL/Image.py", "<string>")}
    files |= {
        "C:\\Users\\al\\env\\Lib\\site-packages\\a\\b.py": "a/b.py",
        "/al/triton/runtime/a.py": "triton/runtime/a.py",
    }
    assert foreign_files(files) == {path: (file, False) for path, file in files.items()}
