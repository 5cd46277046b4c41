"""A profile cannot name files outside itself, when it is read or when it is written again."""

import json
import os
import zipfile

import pytest

import gpuprof
from gpuprof.plugins import Attachment, Batch
from gpuprof.store.assembly import assemble

from . import seeding
from .bombs import with_keys

OUTSIDE = ("../outside", "../../outside", "/outside", "..\\outside", "C:\\outside", "a/../../outside", "..", "x\0")


@pytest.fixture
def files():
    return seeding.released_seeds()["version-1"]


def description(files):
    return next(name for name in files if name.startswith("parts/"))


def place(files, folder, form):
    return seeding.write(files if form == "folder" else {"p.zip": seeding.zipped(files)}, folder)


@pytest.mark.parametrize("form", ["folder", "zip"])
@pytest.mark.parametrize("key", ["attachments", "tables"])
def test_a_part_cannot_name_a_file_outside(files, tmp_path, form, key):
    for number, name in enumerate((*OUTSIDE, "parts", "spool") if key == "tables" else OUTSIDE):
        named = [name] if key == "attachments" else {name: 1}
        changed = files | {description(files): with_keys(files[description(files)], **{key: named})}
        profile = gpuprof.load(place(changed, tmp_path / str(number), form))
        assert profile.kernels.empty and "names files outside" in profile.losses[0].message


@pytest.mark.parametrize("form", ["folder", "zip"])
def test_a_manifest_cannot_name_a_part_outside(files, tmp_path, form):
    (tmp_path / "outside.json").write_bytes(with_keys(files[description(files)], process="other", tables={}))
    stems = ["../../outside", str(tmp_path / "outside"), "..\\..\\outside"]
    files["manifest.json"] = with_keys(files["manifest.json"], parts=stems)
    profile = gpuprof.load(place(files, tmp_path / "p", form))
    assert len(profile._recording.parts) == 1
    assert ["is missing" in loss.message for loss in profile.losses] == [True] * 3


def test_a_zips_members_are_never_unpacked_or_followed(files, tmp_path, cli, monkeypatch):
    (work := tmp_path / "a/b").mkdir(parents=True)
    monkeypatch.chdir(work)
    (tmp_path / "secret").write_text(seeding.SECRET)
    stem = description(files).removeprefix("parts/").removesuffix(".json")
    files[description(files)] = with_keys(files[description(files)], attachments=["link"])
    link = zipfile.ZipInfo(f"attachments/{stem}/link")
    link.external_attr = 0o120777 << 16
    strays = dict.fromkeys(("../stray", "..\\stray", str(tmp_path / "stray"), "parts/../../stray.json"), b"{}")
    (work / "p.zip").write_bytes(seeding.zipped({**files, **strays, link: str(tmp_path / "secret")}))
    assert cli("export", "p.zip", "--to", "gpuprof", "-o", "copy").status == 0
    (copied,) = work.glob("copy/attachments/*/link")
    assert not copied.is_symlink() and copied.read_text() == str(tmp_path / "secret")
    assert not list(tmp_path.rglob("*stray*"))


@pytest.mark.parametrize("linked", ["kernels", "parts", "parts/*.json", "kernels/*.parquet"])
def test_links_in_a_folder_are_not_followed(files, tmp_path, linked):
    (inside,) = seeding.write(files, tmp_path / "p").glob(linked)
    inside.symlink_to(inside.rename(tmp_path / "outside"))
    profile = gpuprof.load(tmp_path / "p")
    assert profile.kernels.empty and "is missing" in profile.losses[0].message


@pytest.mark.parametrize("linked", ["spool", "spool/*", "spool/*/*/*/pma-0.bin", "spool/*/*/plan.json"])
def test_links_in_a_left_over_spool_are_refused(tmp_path, linked):
    (inside,) = seeding.write(seeding.released_seeds()["spool-1-pma_raw"], tmp_path / "p").glob(linked)
    inside.symlink_to(inside.rename(tmp_path / "outside"))
    with pytest.raises(gpuprof.Error, match="is a link"):
        gpuprof.load(tmp_path / "p")


def test_a_pipe_in_place_of_the_manifest_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "manifest.json")
    with pytest.raises(gpuprof.Error, match="holds no file"):
        gpuprof.load(tmp_path)


@pytest.mark.parametrize("format", ["gpuprof", "csv", "perfetto", "pprof", "cuda-profile"])
def test_process_names_choose_no_path_in_an_export(tmp_path, cli, format):
    kernels = {"raw_name": "../k", "start_ns": 1, "duration_ns": 2, "device": 0}
    names = [*OUTSIDE, str(tmp_path / "outside")]
    items = [item for name in names for item in (Batch("kernels", kernels, name), Attachment("a", b"", name))]
    gpuprof.Profile(assemble(items, "a test")).save(saved := tmp_path / "a/b/saved")
    assert cli("export", saved, "--to", format, "-o", output := tmp_path / "a/b/output").status == 0
    written = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert all(path.is_relative_to(saved) or path.is_relative_to(output) for path in written)
    assert {json.loads(path.read_text())["process"] for path in saved.glob("parts/*.json")} == set(names)


@pytest.mark.parametrize("name", OUTSIDE)
def test_a_plugin_cannot_name_a_file_outside(name):
    for item in (Attachment(name, b""), Batch(name, {"x": 1})):
        with pytest.raises(gpuprof.Error, match=r"plain file name|lower-case letters"):
            assemble([item], "a test")
