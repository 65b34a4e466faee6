import importlib.util
import sys

import pytest

DAMAGE = {
    "emptied": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "zeros inside": lambda data: data[: len(data) // 8] + bytes(500) + data[len(data) // 8 + 500 :],
}


def start(source):
    """The result of a freshly imported kernel, and whether it came from disk."""
    spec = importlib.util.spec_from_file_location(__name__, source)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.double(21), bool(module.double.stats.cache_hits)


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_file_is_compiled_and_written_anew(tmp_path, monkeypatch, caplog, suffix, damage):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    source = tmp_path / "kernels.py"
    source.write_text(
        "from sceneflow_perception.compiling import compile_kernel\n@compile_kernel\ndef double(x): return 2 * x"
    )
    assert start(source) == (42, False)
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert [start(source), start(source)] == [(42, False), (42, True)]
    assert caplog.text.count("are damaged") == 1


def test_a_kernel_is_compiled_anew_when_a_helper_in_another_file_changes(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    header, source = "from sceneflow_perception.compiling import helper, kernel\n", tmp_path / "kernels.py"
    source.write_text(header + "from factors import factor\n@kernel\ndef double(x): return factor() * x")
    for factor in (2, 20):
        (tmp_path / "factors.py").write_text(header + f"@helper\ndef factor(): return {factor}")
        assert [start(source), start(source)] == [(21 * factor, False), (21 * factor, True)]
        del sys.modules["factors"]
