import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
import yaml
from PIL import Image
from support.footage import write_video

from sceneflow_perception import Camera, SceneFlowError
from sceneflow_perception.cli import main
from sceneflow_perception.io import FootageOptions, open_recording
from sceneflow_perception.stream.images import decode_colors
from sceneflow_perception.stream.messages import stamp_ns

WIDE = Camera(160, 96, 80, 80, 79.5, 47.5)


def spot(pixel=(40, 20), size=(160, 96)):
    distances = ((Camera(*size, 1, 1, 0, 0).pixel_grid() - pixel) ** 2).sum(-1, keepdims=True)
    return np.repeat(255 * np.exp(-distances / 18), 3, -1).astype(np.uint8)


def where(picture):
    weights = np.maximum(picture[..., 1] - 30.0, 0)
    return (Camera(*picture.shape[1::-1], 1, 1, 0, 0).pixel_grid() * weights[..., None]).sum((0, 1)) / weights.sum()


def numbered(count):
    """The spot of frame i is in column 10 + 2i."""
    return [spot((10 + 2 * index, 20)) for index in range(count)]


def numbers(pictures):
    return [round((where(picture)[0] - 10) / 2) for picture in pictures]


def read(path, **options):
    """Milliseconds since 1 s, pictures, the camera, and the notes."""
    with open_recording(path, FootageOptions(**options)) as recording:
        messages = [record.message for record in recording.messages(["/camera/image_raw"])]
        info = recording.first("/camera/camera_info")
    camera = Camera(info.width, info.height, *info.k[[0, 4, 2, 5]]) if info.k.any() else None
    times = [round(stamp_ns(message) / 1e6) - 1000 for message in messages]
    return times, [decode_colors(message) for message in messages], camera, recording.notes


def write_images(folder, names):
    for name, picture in zip(names, numbered(len(names)), strict=True):
        cv2.imwrite(str(folder / name), picture)
    return folder


def set_display_matrix(path, a, b, c, d):
    data = bytearray(path.read_bytes())
    start = data.rindex(b"tkhd") + 44
    data[start : start + 20] = struct.pack(">5i", *(value << 16 for value in (a, b, 0, c, d)))
    path.write_bytes(data)


@pytest.mark.parametrize("name", ["a.mp4", "A.MOV", "a.mkv", "a.ts"])
def test_times_come_from_the_container(tmp_path, name):
    times = [0, 33, 67, 133, 200, 217, 233, 400]
    found, pictures, camera, notes = read(write_video(tmp_path / name, numbered(8), times), fov=90)
    assert (found, numbers(pictures), notes) == (times, list(range(8)), [])
    np.testing.assert_allclose(camera.matrix, WIDE.matrix)


def test_an_avi_with_reordered_frames_keeps_its_order(tmp_path):
    times, pictures, _, notes = read(write_video(tmp_path / "a.avi", numbered(12), bf="3", b_strategy="0"))
    assert (times, numbers(pictures), notes) == (list(range(0, 1200, 100)), list(range(12)), [])


def test_a_bare_stream_needs_its_rate(tmp_path):
    video = write_video(tmp_path / "pi.h264", numbered(4))
    with pytest.raises(SceneFlowError, match="--fps"):
        read(video)
    times, pictures, _, _ = read(video, fps=40)
    assert (times, numbers(pictures)) == ([0, 25, 50, 75], [0, 1, 2, 3])


def test_a_fast_large_video_is_thinned_and_scaled_down(tmp_path):
    video = write_video(tmp_path / "a.mp4", numbered(31), [round(index * 50 / 3) for index in range(31)])
    times, pictures, camera, _ = read(video, focal=80, thin=True, max_size=80)
    assert (times, camera) == (list(range(0, 501, 100)), WIDE.resized(80, 48))
    found = [(where(picture)[0] + 0.5) * 2 - 0.5 for picture in pictures]
    np.testing.assert_allclose(found, 10 + 2 * np.arange(0, 31, 6), atol=0.3)


@pytest.mark.parametrize(
    ("matrix", "pixel"),
    [((0, 1, -1, 0), (75, 40)), ((-1, 0, 0, -1), (119, 75)), ((0, -1, 1, 0), (20, 119)), ((-1, 0, 0, 1), (119, 20))],
    ids=["clockwise", "upside down", "anticlockwise", "mirrored"],
)
def test_a_video_is_turned_as_players_turn_it(tmp_path, matrix, pixel):
    set_display_matrix(video := write_video(tmp_path / "a.mp4", [spot()] * 2), *matrix)
    _, pictures, camera, _ = read(video, fov=90)
    np.testing.assert_allclose(where(pictures[0]), pixel, atol=0.2)
    assert camera.fx == pytest.approx(pictures[0].shape[1] / 2)


@pytest.mark.parametrize("upright", [True, False], ids=["calibrated upright", "calibrated as stored"])
def test_a_calibration_follows_rotation_and_scaling(tmp_path, upright):
    k, d, point = Camera(160, 96, 110, 100, 70, 52).matrix, np.array([-0.2, 0.05, 0.02, -0.01]), np.array([1, -0.6, 2])
    pixel = cv2.projectPoints(point[None], np.zeros(3), np.zeros(3), k, d)[0].ravel()
    stored = np.rot90(spot(pixel)) if upright else spot(pixel)
    set_display_matrix(video := write_video(tmp_path / "a.mp4", [stored] * 2), 0, 1, -1, 0)
    content = {"width": 160, "height": 96, "k": k.tolist(), "d": d.tolist()}
    (file := tmp_path / "camera.yaml").write_text(yaml.safe_dump(content))
    _, pictures, camera, _ = read(video, calibration=str(file), max_size=120)
    seen = point if upright else np.array([-point[1], point[0], point[2]])
    np.testing.assert_allclose(where(pictures[0]), camera.project(seen), atol=0.3)
    file.write_text(yaml.safe_dump(content | {"width": 320}))
    with pytest.raises(SceneFlowError, match="is for 320x96"):
        read(video, calibration=str(file))


def test_pixels_are_made_square(tmp_path):
    def anamorphic(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    _, pictures, camera, _ = read(write_video(tmp_path / "a.mp4", [spot(size=(120, 96))], prepare=anamorphic), focal=80)
    assert camera == WIDE
    np.testing.assert_allclose(where(pictures[0]), [53.5, 20], atol=0.2)


def test_one_field_of_an_interlaced_video_is_used(tmp_path):
    woven = spot()
    woven[1::2] = spot((60, 20))[1::2]
    _, pictures, _, _ = read(write_video(tmp_path / "a.mts", [woven] * 3, flags="+ildct+ilme"))
    np.testing.assert_allclose([where(picture) for picture in pictures], [[40, 20]] * 3, atol=0.2)


@pytest.mark.parametrize(("transfer", "grey"), [("arib-std-b67", 148), ("smpte2084", 213)], ids=["HLG", "HDR10"])
def test_ten_bit_hdr_gives_an_ordinary_picture(tmp_path, transfer, grey):
    tags = {
        "color_trc": transfer,
        "colorspace": "bt2020nc",
        "color_primaries": "bt2020",
        "x265-params": "log-level=none",
    }
    white = np.full((96, 160, 3), 148, np.uint8)  # 203 cd/m² in HDR10
    _, pictures, _, _ = read(
        write_video(tmp_path / "a.mov", [white] * 4, codec="libx265", pix_fmt="yuv420p10le", **tags)
    )
    np.testing.assert_allclose(pictures[0], grey, atol=4)


def test_sixteen_bits_are_kept(tmp_path):
    thermal = 51_000 + spot()[..., 0].astype(np.uint16)
    video = write_video(tmp_path / "a.mkv", [thermal], codec="ffv1", pix_fmt="gray16le")
    for name in ("0.png", "1.tiff"):
        cv2.imwrite(str(tmp_path / name), thermal)
    np.testing.assert_array_equal([each[..., 0] for each in read(video)[1] + read(tmp_path, fps=9)[1]], [thermal] * 3)


def test_a_video_that_is_cut_short_gives_its_start(tmp_path):
    whole = write_video(tmp_path / "a.mkv", numbered(40), bf="0")
    with av.open(str(whole)) as container:
        end = [packet.pos for packet in container.demux()][20]
    whole.write_bytes(whole.read_bytes()[:end])
    times, pictures, _, notes = read(whole)
    assert (times[-1], numbers(pictures), len(notes)) == (1900, list(range(20)), 1)
    assert "cut short" in notes[0]


def test_damage_costs_the_frames_up_to_the_next_key_frame(tmp_path):
    noise = np.random.default_rng(0).integers(0, 25, (20, 96, 160, 3), np.uint8)
    video = write_video(tmp_path / "a.mp4", np.maximum(numbered(20), noise), g="10", bf="0", sc_threshold="0")
    with av.open(str(video)) as container:
        packet, data = list(container.demux())[4], bytearray(video.read_bytes())
        data[packet.pos + 20 : packet.pos + packet.size] = bytes(packet.size - 20)
    video.write_bytes(data)
    times, pictures, _, notes = read(video)
    assert [time // 100 for time in times] == numbers(pictures) == [0, 1, 2, 3, *range(10, 20)]
    assert "damaged" in notes[0]


def test_joined_clips_need_their_rate(tmp_path):
    video = write_video(tmp_path / "a.ts", numbered(4))
    video.write_bytes(video.read_bytes() * 2)
    with pytest.raises(SceneFlowError, match=r"jump back.*--fps"):
        read(video)
    assert numbers(read(video, fps=10)[1]) == [0, 1, 2, 3] * 2


@pytest.mark.parametrize(
    ("names", "fps", "times"),
    [
        (["frame8.png", "frame9.PNG", "frame10.jpg", "frame11.png"], 10, [0, 100, 200, 300]),
        (["a (5).png", "a (10).png", "a (15).png", "a (25).png"], 20, [0, 50, 100, 200]),
        (["cam2_0.png", "cam2_33.png", "cam2_67.png", "cam2_100.png"], 10, [0, 100, 200, 300]),
        (["0.25.png", "0.5.png", "0.75.png", "1.png"], 4, [0, 250, 500, 750]),
        (["a.png", "b.png", "c.png"], 10, [0, 100, 200]),
        (["1305031102.175304.png", "1305031102.2.png"], None, [1305031101175, 1305031101200]),
        (["1403636579763555584.png", "1403636579813555456.png"], None, [1403636578764, 1403636578814]),
    ],
    ids=["unpadded", "one missing", "no counter", "decimals", "no numbers", "TUM", "EuRoC"],
)
def test_a_folder_s_order_and_times(tmp_path, names, fps, times):
    (tmp_path / f"._{names[0]}").write_bytes(b"macOS")
    found, pictures, _, _ = read(write_images(tmp_path, names), fps=fps)
    assert (found, numbers(pictures)) == (times, list(range(len(names))))


def test_strays_and_broken_images_are_left_out(tmp_path):
    write_images(tmp_path, ["0.png", "1.png", "2.png", "3.png", "cover.png"])
    (tmp_path / "1.png").write_bytes((tmp_path / "1.png").read_bytes()[:60])
    cv2.imwrite(str(tmp_path / "2.png"), spot(size=(80, 48)))
    times, pictures, _, notes = read(tmp_path, fps=10)
    assert (times, numbers(pictures)) == ([0, 300], [0, 3])
    assert [name in note for name, note in zip(("cover.png", "1.png", "2.png"), notes, strict=True)] == [True] * 3


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_exif_orientation(tmp_path, suffix):
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(spot()).save(tmp_path / f"0.{suffix}", exif=exif)
    np.testing.assert_allclose(where(read(tmp_path, fps=10)[1][0]), [75, 40], atol=0.2)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("a.mp4", "pass --focal, --fov or --calibration"),
        ("a.mp4 --fov 90 --focal 80", "keep one"),
        ("a.mp4 --focal 4.2", "pixels, not millimetres"),
        ("a.mp4 --fov 170", "--calibration for a fisheye"),
        ("a.mp4 --fov nan", "degrees"),
        ("text.mp4 --fov 90", "not a readable video"),
        ("one --fov 90", "give their rate with --fps"),
        ("one --fov 90 --fps 0", "--fps must be"),
        ("one/0.png --fov 90", "name the folder"),
        ("two --fov 90 --fps 10", "several series of images (left0.png, right0.png)"),
        (". --fov 90", "name one of a.mp4, text.mp4"),
    ],
)
def test_bad_footage_names_its_fault(tmp_path, monkeypatch, capsys, words, cause):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "a.mp4", numbered(2))
    (tmp_path / "text.mp4").write_text("no video")
    for folder, names in (("one", ["0.png", "1.png"]), ("two", ["left0.png", "left1.png", "right0.png", "right1.png"])):
        (tmp_path / folder).mkdir()
        write_images(tmp_path / folder, names)
    assert main(["convert", *words.split(), "--out", "bag"]) == 1
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "bag").exists()


def test_convert_keeps_every_frame_and_its_bag_takes_no_lens(tmp_path, capsys):
    video, bag = write_video(tmp_path / "a.mp4", numbered(4), [0, 20, 40, 60]), tmp_path / "bag"
    assert main(["convert", str(video), str(bag), "--focal", "80"]) == 0
    times, pictures, camera, _ = read(bag)
    assert (times, numbers(pictures), camera) == ([0, 20, 40, 60], [0, 1, 2, 3], WIDE)
    assert main(["convert", str(bag), str(tmp_path / "again"), "--focal", "80"]) == 1
    assert "--focal is for videos" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["clip.mp4", "clip.ts"])
def test_a_video_is_read_from_a_later_time(tmp_path, name):
    write_video(tmp_path / name, numbered(40), g="12")
    with open_recording(tmp_path / name) as recording:
        records = list(recording.messages(["/camera/image_raw"]))
        late = recording.messages(["/camera/image_raw"], records[29].time_ns)
        assert (numbers(decode_colors(each.message) for each in late), recording.notes) == ([*range(29, 40)], [])
