"""Weight files, the folder of installed ones, and `sceneflow weights`."""

import hashlib
import io
import json
import os
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import safetensors.torch
import torch
from support.weights import small_camliflow, write_small_camliflow

from sceneflow_perception import SceneFlowError
from sceneflow_perception.cli import main
from sceneflow_perception.networks.camliflow import CamLiFlow
from sceneflow_perception.networks.camliflow.checkpoint import published_key
from sceneflow_perception.networks.weights import install, store
from sceneflow_perception.networks.weights.catalogue import CATALOGUE
from sceneflow_perception.networks.weights.description import read_description
from sceneflow_perception.networks.weights.files import load_network, read_weights

HEAD = "pwc_fusion_core.conv_last_2d.weight"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SCENEFLOW_WEIGHTS", str(tmp_path / "installed"))
    return tmp_path / "installed"


@pytest.fixture(scope="module")
def state():
    """A full-size state under the authors' keys."""
    torch.manual_seed(0)
    return {f"pwc_fusion_core.{published_key(key)}": value for key, value in CamLiFlow().state_dict().items()}


def pickled(content):
    buffer = io.BytesIO()
    torch.save(content, buffer)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def checkpoint(state):
    return pickled({"last_epoch": 3, "best_metrics": {"epe2d": torch.ones(1)}, "state_dict": state})


def written(path, content):
    path.write_bytes(content)
    return path


@pytest.fixture
def serve(monkeypatch):
    """Returns the loopback URL of a file with the given content."""
    reply = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(reply["status"])
            self.send_header("Content-Length", str(reply["length"]))
            self.end_headers()
            self.wfile.write(reply["content"])

        def log_message(self, *_):
            pass

    def url_of(content, status=200, length=None):
        reply.update(content=content, status=status, length=length or len(content))
        return f"http://127.0.0.1:{server.server_port}/file"

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield url_of
        server.shutdown()


def test_our_file_keeps_config_and_values(tmp_path):
    network = small_camliflow(fusion_stages=("cost",), inverse_depth_scaling=False)
    loaded = load_network("camliflow", write_small_camliflow(tmp_path / "any name.bin", network))
    assert loaded.config == network.config
    assert not loaded.training
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    "form",
    [
        pickled,
        safetensors.torch.save,
        lambda state: pickled({"state_dict": {f"module.{key}": value for key, value in state.items()}}),
        lambda state: pickled({key: value.double() for key, value in state.items() if "num_batches" not in key}),
    ],
    ids=["bare state", "safetensors", "DataParallel", "float64 without counters"],
)
def test_other_forms_of_the_authors_file_load(tmp_path, state, form):
    weights = read_weights(written(tmp_path / "file", form(state)))
    assert weights.state["decoder.image_head.linear.weight"].equal(state[HEAD])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({HEAD: None}, "conv_last_2d.weight is missing"),
        ({"pwc_fusion_core.extra": torch.ones(1)}, "'extra' is unexpected"),
        (
            {HEAD: torch.ones(2, 600, 3, 3)},
            r"conv_last_2d.weight has shape \[2, 600, 3, 3\], expected \[2, 627, 3, 3\]",
        ),
        ({HEAD: torch.full((2, 627, 3, 3), torch.nan)}, "conv_last_2d.weight holds NaN"),
        ({HEAD: torch.ones(2, 627, 3, 3, dtype=torch.int8)}, "conv_last_2d.weight has type torch.int8"),
    ],
)
def test_a_mismatch_is_named_in_the_files_own_terms(tmp_path, state, changes, message):
    changed = {key: value for key, value in (state | changes).items() if value is not None}
    with pytest.raises(SceneFlowError, match=f"kitti.pt does not fit camliflow: {message}"):
        read_weights(written(tmp_path / "kitti.pt", pickled({"state_dict": changed})))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a PyTorch checkpoint"),
        (b"hello\n", "not a PyTorch checkpoint"),
        (pickled({"a": torch.ones(999)})[:2000], "cut short"),
        (safetensors.torch.save({"a": torch.ones(999)})[:2000], "cut short"),
        (b"\n<!DOCTYPE html><title>Quota exceeded</title>", "is a web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (pickled([1, 2]), "no `state_dict`"),
        (pickled({"fc.weight": torch.ones(1)}), "not a checkpoint of camliflow.*'fc.weight'"),
    ],
    ids=range(8),
)
def test_a_file_of_another_kind_is_explained(tmp_path, content, message):
    with pytest.raises(SceneFlowError, match=message) as caught:
        read_weights(written(tmp_path / "kitti.pt", content))
    assert "\n" not in str(caught.value)


def test_a_pickle_that_would_run_code_is_refused(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(SceneFlowError, match=r"would run code \(\w+.mkdir\)"):
        read_weights(written(tmp_path / "kitti.pt", pickled({"state_dict": MakesAFolder()})))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("version", ["2.5.1+cpu", "2.5.0a0+872d972e41.nv24.08", "2.6.0a0+ecf3bae40a"])
def test_a_torch_that_unpickles_unsafely_opens_only_safetensors(tmp_path, monkeypatch, version):
    monkeypatch.setattr(torch, "__version__", version)
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("the checkpoint was opened"))
    with pytest.raises(SceneFlowError, match=r"kitti.pt could run code.*use torch 2.6"):
        read_weights(written(tmp_path / "kitti.pt", pickled({"state_dict": {}})))
    assert read_weights(store.SHIPPED).description.network == "camliflow"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sceneflow_format": "2"}, "weight format '2'"),
        ({"network": "other"}, "holds weights for other, not for camliflow"),
        ({"config": "{"}, "damaged metadata"),
        ({"config": json.dumps({"colour": 1})}, "config that camliflow cannot take.*colour"),
        ({"config": json.dumps({"aligned_channels": 10**8})}, "does not fit camliflow"),
    ],
)
def test_wrong_metadata_is_explained(tmp_path, changes, message):
    weights = read_weights(write_small_camliflow(tmp_path / "small.safetensors"))
    content = safetensors.torch.save(weights.state, weights.description.to_metadata() | changes)
    with pytest.raises(SceneFlowError, match=message):
        load_network("camliflow", written(tmp_path / "changed.safetensors", content))


def test_fetch_installs_a_file_that_describes_itself(serve, checkpoint, state, folder, capsys):
    url = serve(checkpoint)
    assert main(["weights", "fetch", "camliflow-things", "--url", url]) == 0
    shown = capsys.readouterr()
    assert url in shown.out
    assert "none stated by the authors" in shown.out
    assert "100%" in shown.err
    (path,) = folder.iterdir()
    description = read_description(path)
    assert (path.name, description.source) == ("camliflow-things.safetensors", url)
    assert description.notes["source_sha256"] == hashlib.sha256(checkpoint).hexdigest()
    assert load_network("camliflow", None).decoder.image_head.linear.weight.equal(state[HEAD])

    assert main(["weights", "fetch", "camliflow-things", "--url", serve(b"", status=500)]) == 0
    assert "already installed" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ({"content": b"", "status": 404}, "HTTP Error 404"),
        ({"content": b"<html>Too many users have downloaded this file</html>"}, "is a web page"),
        ({"content": b"PK", "length": 1000}, "stopped after 2 of 1,000 bytes"),
        ({"content": b"PK", "length": 10**12}, "over the limit"),
    ],
)
def test_a_failed_fetch_keeps_what_was_installed(serve, folder, capsys, reply, message):
    path = write_small_camliflow(folder / "camliflow-kitti.safetensors")
    before = path.read_bytes()
    assert main(["weights", "fetch", "camliflow-kitti", "--force", "--url", serve(**reply)]) == 1
    assert message in capsys.readouterr().err
    assert list(folder.iterdir()) == [path]
    assert path.read_bytes() == before


def test_a_download_must_match_its_git_blob(serve, tmp_path):
    path = write_small_camliflow(tmp_path / "small.safetensors")
    blob = subprocess.run(["git", "hash-object", path], capture_output=True, text=True, check=True).stdout.strip()
    entry = replace(CATALOGUE["camliflow-kitti"], url=serve(path.read_bytes()))
    with pytest.raises(SceneFlowError, match=f"its git blob is {blob}"):
        install.fetch(replace(entry, git_blob="0" * 40))
    assert not store.installed()
    assert install.fetch(replace(entry, git_blob=blob)).is_file()


def test_import_and_list(tmp_path, checkpoint, capsys):
    own = str(write_small_camliflow(tmp_path / "my run (2).safetensors"))
    assert main(["weights", "import", own]) == 0
    assert main(["weights", "import", str(written(tmp_path / "driving.pt", checkpoint))]) == 0
    assert main(["weights", "import", own]) == 1
    assert "pass --force" in capsys.readouterr().err
    assert main(["weights", "import", own, "--force"]) == 0
    assert main(["weights", "list"]) == 0
    shown = capsys.readouterr().out
    assert "camliflow-driving: installed, the default for camliflow\n" in shown
    assert "camliflow-my-run-2: installed\n" in shown
    assert "camliflow-kitti: not installed\n" in shown
    assert load_network("camliflow", "camliflow-my-run-2").config == small_camliflow().config


def test_a_name_cannot_leave_the_folder(tmp_path):
    with pytest.raises(SceneFlowError, match="cannot name weights"):
        install.import_file(write_small_camliflow(tmp_path / "small.safetensors"), "../elsewhere")


def test_a_damaged_installed_file_is_skipped(folder, caplog):
    good = write_small_camliflow(folder / "own.safetensors")
    written(folder / "camliflow-kitti.safetensors", b"damaged")
    assert store.default_for("camliflow") == good
    assert "camliflow-kitti.safetensors is damaged" in caplog.text


def test_listing_does_not_import_torch(folder):
    write_small_camliflow(folder / "own.safetensors")
    code = "import sys, sceneflow_perception.cli as c; c.main(['weights', 'list']); assert 'torch' not in sys.modules"
    assert b"own: installed" in subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
