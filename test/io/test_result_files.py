from dataclasses import replace

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support.streams import drive, results_of

from sceneflow_perception import SceneFlowError
from sceneflow_perception.evaluation.kitti import write_submission
from sceneflow_perception.io import EXPORT_FORMATS
from sceneflow_perception.io import flow_files as files
from sceneflow_perception.io.export import ResultExporter
from sceneflow_perception.io.kitti_scenes import KittiScene, Maps
from sceneflow_perception.io.result_video import ResultVideo
from sceneflow_perception.stream.decoding import vectors
from sceneflow_perception.stream.outputs import scene_flow_points

FLOWS = arrays(np.float32, (3, 4, 2), elements=st.floats(-500, 500, width=32) | st.just(np.nan))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@pytest.fixture(scope="module")
def results():
    return results_of(drive(3))


@pytest.fixture(scope="module")
def exported(results, folder):
    with ResultExporter(folder / "export", EXPORT_FORMATS) as exporter:
        for result in results:
            exporter.write(result)
    return folder / "export"


@given(FLOWS)
def test_flow_and_disparity_survive_their_files(folder, flow):
    expected = np.where(np.isnan(flow).any(-1, keepdims=True), np.nan, flow)
    files.write_kitti_flow(folder / "flow.png", flow)
    np.testing.assert_allclose(files.read_kitti_flow(folder / "flow.png"), expected, atol=1 / 100)
    files.write_flo(folder / "flow.flo", flow)
    np.testing.assert_array_equal(files.read_flo(folder / "flow.flo"), expected)
    disparity = np.abs(flow[..., 0]) / 2
    files.write_kitti_disparity(folder / "disparity.png", disparity)
    np.testing.assert_allclose(files.read_kitti_disparity(folder / "disparity.png"), disparity, atol=1 / 256)
    files.write_pfm(folder / "disparity.pfm", disparity)
    np.testing.assert_array_equal(files.read_pfm(folder / "disparity.pfm"), disparity)


def test_the_layouts_are_those_that_other_programs_read(tmp_path):
    flow = np.array([[[1.5, -2], [900, 0]], [[3, 4], [5, 6]]], np.float32)
    files.write_kitti_flow(tmp_path / "f.png", flow)
    assert cv2.imread(str(tmp_path / "f.png"), -1)[0].tolist() == [[1, 32768 - 128, 32768 + 96], [0, 0, 0]]
    files.write_flo(tmp_path / "f.flo", flow)
    np.testing.assert_array_equal(cv2.readOpticalFlow(str(tmp_path / "f.flo")), flow)
    files.write_pfm(tmp_path / "f.pfm", flow[..., 0])
    np.testing.assert_array_equal(cv2.imread(str(tmp_path / "f.pfm"), -1), flow[..., 0])
    (tmp_path / "big.pfm").write_bytes(b"PF\n1 2\n1.0\n" + np.arange(6, dtype=">f4").tobytes())
    assert files.read_pfm(tmp_path / "big.pfm").tolist() == [[[3, 4, 5]], [[0, 1, 2]]]


def test_a_real_pfm_with_spaces_in_its_header(data):
    disparity = files.read_pfm(data / "format_samples/flyingthings_disparity.pfm")
    assert disparity.shape == (540, 960) and 0.1 < np.abs(disparity).min() < np.abs(disparity).max() < 1000


@pytest.mark.parametrize("read", [files.read_kitti_flow, files.read_kitti_disparity, files.read_flo, files.read_pfm])
def test_a_wrong_or_cut_file_is_named(tmp_path, read):
    eight_bit = cv2.imencode(".png", np.zeros((2, 2, 3), np.uint8))[1].tobytes()
    for content in (b"", eight_bit, b"PIEH\x02\0\0\0\x02\0\0\0cut", b"Pf\n2 2\n-1.0\ncut"):
        (tmp_path / "sample").write_bytes(content)
        with pytest.raises(SceneFlowError, match="sample is"):
            read(tmp_path / "sample")


def test_exported_flow_is_the_results(results, exported):
    flow = results[1].flow
    np.testing.assert_array_equal(files.read_flo(exported / "flo/000001.flo"), flow.optical_flow)
    np.testing.assert_allclose(files.read_kitti_flow(exported / "kitti/000001.png"), flow.optical_flow, atol=0.01)
    assert (exported / "frames.csv").read_text().splitlines()[2] == f"000001,{flow.stamp_ns},0.100000000"


@pytest.mark.parametrize("suffix", ["pcd", "ply"])
def test_open3d_reads_exported_clouds(results, exported, suffix):
    open3d = pytest.importorskip("open3d", exc_type=ImportError)
    cloud = open3d.t.io.read_point_cloud(str(exported / suffix / f"000000.{suffix}")).point
    expected = scene_flow_points(results[0])
    np.testing.assert_array_equal(cloud.positions.numpy(), vectors(expected))
    np.testing.assert_array_equal(cloud.colors.numpy()[:, 0], expected["rgb"].view(np.uint32) >> 16)
    for name in ("vx", "moving"):
        np.testing.assert_array_equal(cloud[name].numpy().ravel(), expected[name])


def test_values_beyond_kittis_formats_are_invalid_except_in_a_submission(tmp_path):
    flow = np.array([[[-512, 511.9], [512, 0], [0, -513], [np.nan, 0]]], np.float32)
    disparity = np.array([[255.9, 256, 900, -1]], np.float32)
    files.write_kitti_flow(tmp_path / "flow.png", flow)
    files.write_kitti_disparity(tmp_path / "disparity.png", disparity)
    assert np.isfinite(files.read_kitti_flow(tmp_path / "flow.png")).all(-1).tolist() == [[True, False, False, False]]
    assert np.isfinite(files.read_kitti_disparity(tmp_path / "disparity.png")).tolist() == [[True, False, False, False]]
    write_submission(tmp_path, KittiScene(tmp_path, 0), Maps(disparity, None, flow))
    submitted = files.read_kitti_flow(tmp_path / "flow/000000_10.png")
    np.testing.assert_allclose(submitted[0], [[-512, 511.9], [512, 0], [0, -512], [np.nan] * 2], atol=0.02)
    submitted = files.read_kitti_disparity(tmp_path / "disp_0/000000_10.png")
    np.testing.assert_allclose(submitted[0], [255.9, 256, 256, np.nan], atol=0.01)


@pytest.mark.parametrize(("name", "codec"), [("a: b.mp4", "h264"), ("v.webm", "vp9")])
def test_a_video_has_a_frame_a_result_in_a_format_that_browsers_play(results, tmp_path, name, codec):
    with ResultVideo(tmp_path / name) as video:
        for result in results:
            video.write(result)
    with av.open(str(tmp_path / name)) as container:
        stream, frames = container.streams.video[0].codec_context, list(container.decode(video=0))
        assert (stream.name, stream.pix_fmt) == (codec, "yuv420p")
    assert [frame.time for frame in frames] == pytest.approx([0, 0.1])
    with pytest.raises(SceneFlowError, match=r"\.mp4"):
        ResultVideo(tmp_path / "v.gif")


def test_a_video_keeps_its_size_when_the_camera_starts_late_and_dies(results, tmp_path):
    seen = results[0]
    blind = replace(seen, flow=replace(seen.flow, optical_flow=None, moving_mask=None), image=None, camera=None)
    with ResultVideo(tmp_path / "v.mp4") as video:
        for index in range(16):
            result = seen if index == 8 else blind
            video.write(replace(result, flow=replace(result.flow, stamp_ns=index * 10**8)))
    with av.open(str(tmp_path / "v.mp4")) as container:
        frames = np.stack([frame.to_ndarray(format="gray") for frame in container.decode(video=0)])
    assert (frames[:, 400:500, 100:400].mean((1, 2)) > 60).tolist() == [False] * 8 + [True] * 6 + [False] * 2
