import os

import cv2
import numpy as np
import pytest
import torch
from support.training import train

from sceneflow_perception.io.flow_files import decode_file, read_image
from sceneflow_training.raft_msf import sam
from sceneflow_training.raft_msf.segments import label_map


def box(left, top, right, bottom, size=(100, 200)):
    mask = np.zeros(size, bool)
    mask[top:bottom, left:right] = True
    return mask


def test_a_pixel_takes_the_smallest_mask_and_labels_have_no_gaps():
    halves, covered = [box(0, 0, 10, 10), box(10, 0, 30, 10)], box(0, 0, 30, 10)
    labels = label_map([box(0, 0, 200, 100), *halves, covered, box(0, 0, 100, 100)], (100, 200))
    assert [labels[5, column] for column in (150, 50, 20, 5)] == [0, 1, 2, 3]


def test_without_bare_pixels_the_largest_mask_is_zero():
    labels = label_map([box(0, 0, 50, 100), box(50, 0, 200, 100)], (100, 200))
    assert (labels[0, 0], labels[0, -1]) == (1, 0)


def test_labels_beyond_eight_bits_are_dropped():
    labels = label_map([box(n, 0, n + 1, 1, (2, 300)) for n in range(300)], (2, 300))
    assert labels[0].tolist() == [*range(1, 256), *[0] * 45]


def test_crops_overlap_and_cover_the_image():
    crops = [
        (layer, rows.start, rows.stop, columns.start, columns.stop)
        for layer, (rows, columns) in sam._crops(375, 1242, 1)
    ]
    assert crops[0] == (0, 0, 375, 0, 1242) and len(crops) == 5
    assert crops[1] == (1, 0, 252, 0, 685) and crops[4] == (1, 124, 375, 557, 1242)


def test_of_masks_with_much_the_same_box_the_best_stays():
    masks = box(0, 0, 50, 50), box(2, 0, 52, 50), box(30, 0, 80, 50)
    kept = sam._distinct(list(map(sam._Candidate, masks, (0.5, 0.9, 0))))
    np.testing.assert_array_equal(kept, masks[1:])
    assert sam._distinct([]) == []


def test_specks_go_and_holes_close():
    mask = box(10, 10, 60, 60) & ~box(20, 20, 25, 25) & ~box(30, 30, 45, 45) | box(100, 10, 105, 15)
    np.testing.assert_array_equal(sam._without_specks(mask, 100), box(10, 10, 60, 60) & ~box(30, 30, 45, 45))
    np.testing.assert_array_equal(sam._without_specks(box(1, 1, 3, 3), 100), box(1, 1, 3, 3))


def test_the_command_runs_a_sam_and_resumes(kitti2015, tmp_path, capsys):
    """The real architecture, tiny and untrained."""
    from transformers import SamConfig, SamModel

    width = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1, "mlp_dim": 16}
    config = SamConfig(
        vision_config=width | {"image_size": 64, "output_channels": 16, "num_pos_feats": 8, "global_attn_indexes": [0]},
        prompt_encoder_config={"hidden_size": 16, "image_size": 64},
        mask_decoder_config=width | {"iou_head_hidden_dim": 8},
    )
    torch.manual_seed(0)
    model = SamModel(config)
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.5)
    model.mask_decoder.iou_prediction_head.proj_out.bias.data.fill_(100)
    model.save_pretrained(tmp_path / "sam")
    settings = f"model={tmp_path / 'sam'}", "points_per_side=2", "min_stability=0", "min_area=0"
    assert train("segments", tmp_path / "run", *settings, kitti2015=kitti2015) == 0
    maps = sorted((tmp_path / "cache/segments/training/image_2").iterdir())
    assert [file.name for file in maps] == [f"00000{scene}_{frame}.png" for scene in (0, 1) for frame in (10, 11)]
    assert decode_file(maps[0]).shape == (58, 192) and any(decode_file(file).any() for file in maps)

    made = {file: file.stat().st_mtime_ns for file in maps[1:]}
    maps[0].unlink()
    assert train("segments", tmp_path / "run", *settings, kitti2015=kitti2015) == 0
    assert maps[0].exists() and made == {file: file.stat().st_mtime_ns for file in made}

    assert train("segments", tmp_path / "run", *settings[:-1], kitti2015=kitti2015) == 1
    assert "made with min_area=0; repeat that" in capsys.readouterr().err
    model.mask_decoder.iou_prediction_head.proj_out.bias.data.fill_(99)
    model.save_pretrained(tmp_path / "sam")
    assert train("segments", tmp_path / "run", *settings, kitti2015=kitti2015) == 1
    assert "made with model=" in capsys.readouterr().err
    assert train("segments", tmp_path / "run", *settings, kitti2015=kitti2015, segments=kitti2015) == 1
    assert "which model made them" in capsys.readouterr().err
    (tmp_path / "empty").mkdir()
    assert train("segments", tmp_path / "a/run", f"model={tmp_path / 'empty'}", kitti2015=kitti2015) == 1
    assert "cannot load" in capsys.readouterr().err and not (tmp_path / "a").exists()


@pytest.mark.skipif("SCENEFLOW_TEST_SAM" not in os.environ, reason="downloads SAM; set SCENEFLOW_TEST_SAM=1")
def test_a_real_sams_regions_follow_the_images_edges(data):
    scene = data / "kitti_scene_flow/training"
    image = read_image(scene / "image_2/000002_10.png")
    generator = sam.MaskGenerator(sam.SamSettings("facebook/sam-vit-base", points_per_side=16, crop_layers=0), "cpu")
    labels = label_map(generator(image), image.shape[:2])
    assert labels.max() >= 10 and 0.3 < (labels > 0).mean() < 1
    edges = cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0
    contrast = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((3, 3))).max(-1)
    assert contrast[edges].mean() > 1.3 * contrast[~edges].mean()
