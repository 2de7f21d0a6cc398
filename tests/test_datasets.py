import os
import pickle
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import requires_posix
from emotic_statistics import compute_statistics
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import amsa_lib as amsa
from amsa_lib.constants import BOX, VAD
from amsa_lib.course import lesson
from amsa_lib.datasets import preprocessing, statistics
from amsa_lib.datasets.loader import GroupedBatchSampler
from amsa_lib.datasets.splits import select_split
from amsa_lib.datasets.table import get_categories
from amsa_lib.datasets.transforms import adjust_colors, augment_batch, augment_images
from amsa_lib.utils.cache import get_or_build_directory


@pytest.fixture
def data_copy(tiny_directory, tmp_path, monkeypatch):
    """A modifiable copy of the tiny dataset, with an empty cache."""
    monkeypatch.setenv("AMSA_CACHE", str(tmp_path / "cache"))
    return shutil.copytree(tiny_directory, tmp_path / "data")


@pytest.fixture
def config(make_config):
    return make_config(face=False)


def test_table_has_documented_columns(tiny_annotations):
    label_columns = ["split", "filename", *BOX, *amsa.CATEGORIES, *VAD, "age", "gender"]
    assert list(tiny_annotations) == [*label_columns, "has_image", "path", "upright", "dataset", "is_leaked"]
    assert (tiny_annotations[amsa.CATEGORIES].dtypes == "bool").all() and tiny_annotations["has_image"].all()
    assert sorted(amsa.CATEGORIES) == amsa.CATEGORIES and len(amsa.CATEGORIES) == 26


def test_categories_follow_the_table(tiny_annotations):
    assert get_categories(tiny_annotations.assign(is_selected=True)) == amsa.CATEGORIES
    assert get_categories(tiny_annotations.sort_index(axis=1)) == amsa.CATEGORIES
    edited = tiny_annotations.drop(columns=amsa.CATEGORIES[2:]).rename(columns={"Anger": "rage"})
    assert get_categories(edited) == ["Affection", "rage"]


def test_real_annotations_match_published_counts_and_shipped_statistics(emotic):
    assert emotic["split"].value_counts()[["val", "test"]].tolist() == [3334, 7280]
    computed, shipped = compute_statistics(emotic), statistics.load_emotic_statistics()
    pd.testing.assert_frame_equal(computed.counts[["val", "test"]], shipped.counts[["val", "test"]])


def test_shipped_statistics_agree_with_published_figures():
    shipped = statistics.load_emotic_statistics()
    assert shipped.splits["labels_per_person"].tolist() == pytest.approx([1.96, 6.15, 4.41], abs=0.01)
    assert shipped.mean_vad["valence"]["Happiness"] > shipped.mean_vad["valence"]["Sadness"] + 1
    means = lesson.load_published_scores("ap").mean()
    assert means.tolist() == pytest.approx(
        lesson.load_published_scores("map")["map"][means.index].tolist(), abs=0.03
    )


def test_missing_image_is_marked_and_excluded(data_copy):
    (data_copy / "emotic/practice/images/practice_00000.jpg").unlink()
    annotations = amsa.read_emotic(data_copy)
    assert set(annotations["filename"][~annotations["has_image"]]) == {"practice_00000.jpg"}
    assert "practice_00000.jpg" not in set(select_split(annotations, "train")["filename"])


def test_invalid_path_error_gives_a_remedy(tmp_path):
    with pytest.raises(amsa.AmsaError, match="does not exist.*github.com/rkosti/emotic"):
        amsa.read_emotic(tmp_path / "nowhere")
    (tmp_path / "Annotations.mat").write_text("<html>Sign in</html>")
    with pytest.raises(amsa.AmsaError, match="damaged.*Download it again"):
        amsa.read_emotic(tmp_path)


def test_empty_split_error_gives_the_cause(tiny_annotations, config):
    with pytest.raises(amsa.AmsaError, match="val split is empty: the table has no such rows"):
        amsa.train(tiny_annotations.query("split != 'val'"), config)
    with pytest.raises(amsa.AmsaError, match="train split is empty: none of its images"):
        amsa.train(tiny_annotations.assign(has_image=False), config)


def test_samples_match_pillow_crops_and_table(tiny_annotations, config):
    dataset = amsa.EmotionDataset(tiny_annotations, "train", config)
    assert len(dataset) == (tiny_annotations["split"] == "train").sum()
    for sample, (_, row) in zip(dataset, dataset.annotations.iterrows(), strict=True):
        image = Image.open(row["path"]).crop((*row[BOX[:3]], min(row["y2"], 336)))
        expected = v2.functional.pil_to_tensor(image.resize((32, 32), Image.Resampling.BILINEAR))
        assert (sample["body"].float() - expected).abs().mean() < 3
        assert sample["labels"].tolist() == row[amsa.CATEGORIES].tolist()
        assert sample["vad"].tolist() == row[VAD].tolist()


@pytest.mark.parametrize("worker_count", [0, 1])
@pytest.mark.filterwarnings("ignore:.*fork")
@requires_posix
def test_default_dataloader_equals_list_indexing(tiny_annotations, make_config, worker_count):
    dataset = amsa.EmotionDataset(tiny_annotations, "train", make_config())
    context = "fork" if worker_count else None  # other start methods would import PyTorch again
    batch = next(iter(DataLoader(dataset, 8, num_workers=worker_count, multiprocessing_context=context)))
    assert list(batch) == ["face", "body", "context", "has_face", "labels", "vad", "index"]
    assert batch["context"].shape == (8, 3, 64, 64) and batch["context"].dtype == torch.uint8
    assert batch["has_face"].tolist() == batch["face"].flatten(1).any(dim=1).bool().tolist()
    assert 0 < batch["has_face"].sum() < 8
    torch.testing.assert_close(batch, pickle.loads(pickle.dumps(dataset))[list(range(8))])


def test_transform_is_applied_to_each_enabled_branch(tiny_annotations, config):
    plain, flipped = (
        amsa.EmotionDataset(tiny_annotations, "val", config, t)[0] for t in (None, v2.RandomHorizontalFlip(1))
    )
    assert all(torch.equal(flipped[branch], plain[branch].flip(2)) for branch in ("body", "context"))


def test_memory_does_not_grow_with_dataset_size(tiny_annotations, make_config):
    annotations = pd.concat([tiny_annotations] * 10).assign(split="train")
    tracemalloc.start()
    dataset = amsa.EmotionDataset(annotations, "train", make_config(face=False, context_size=224))
    total_bytes = sum(batch["context"].nbytes for batch in DataLoader(dataset, 16))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < total_bytes / 5


def test_truncated_jpeg_and_invalid_box_are_logged_on_every_run(data_copy, config, capsys):
    annotations = amsa.read_emotic(data_copy)
    file = Path(annotations["path"][0])
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 9 // 10])
    annotations.loc[20, BOX] = [900, 0, 950, 10]
    excluded_count = (annotations["path"] == str(file)).sum() + 1
    for _ in range(2):
        assert len(amsa.EmotionDataset(annotations, "train", config)) == 37 - excluded_count
        output = capsys.readouterr().out
        assert f"Excluded {excluded_count} of 37" in output and file.name in output and "900.0" in output


def test_cache_recomputes_exactly_what_changed(data_copy, config, tmp_path, monkeypatch):
    annotations = amsa.read_emotic(data_copy)
    original = amsa.EmotionDataset(annotations, "train", config)[0]["body"]
    decoded_paths, read_image = [], preprocessing.read_image
    monkeypatch.setattr(preprocessing, "read_image", lambda p, u: decoded_paths.append(p) or read_image(p, u))

    moved = amsa.read_emotic(shutil.copytree(data_copy, tmp_path / "moved"))
    moved.loc[0, "y1"] = 0.0
    assert not torch.equal(amsa.EmotionDataset(moved, "train", config)[0]["body"], original)
    assert decoded_paths == [moved["path"][0]]
    Image.new("RGB", (432, 336)).save(annotations["path"][0])
    assert not amsa.EmotionDataset(annotations, "train", config)[0]["body"].any()


def test_truncated_cache_entry_is_recomputed(data_copy, config, tmp_path):
    dataset = amsa.EmotionDataset(amsa.read_emotic(data_copy), "val", config)
    expected = dataset[[0, 1]]
    for file in tmp_path.glob("cache/crops/*"):
        os.truncate(file, 10)
    torch.testing.assert_close(dataset[[0, 1]], expected)


def test_cached_directory_is_built_once_and_atomically():
    key, builds = os.urandom(8).hex(), []

    def interrupt_build(directory):
        (directory / "incomplete").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        get_or_build_directory("test", key, interrupt_build)
    with ThreadPoolExecutor(4) as pool:
        [directory] = set(pool.map(lambda _: get_or_build_directory("test", key, builds.append), range(4)))
    assert len(builds) == 1 and not list(directory.iterdir())


@pytest.mark.parametrize(
    ("sample_count", "batch_size", "world_size"), [(2, 2, 1), (3, 2, 1), (33, 2, 1), (101, 5, 2)]
)
def test_sampler_yields_each_index_once_and_no_singleton(sample_count, batch_size, world_size):
    group_ids = np.random.default_rng(sample_count).integers(0, 20, sample_count)
    samplers = [GroupedBatchSampler(group_ids, batch_size, 0, rank, world_size) for rank in range(world_size)]
    batches = [batch for step in zip(*samplers, strict=True) for batch in step]
    order = np.concatenate(batches)
    assert sorted(order) == list(range(sample_count)) and min(map(len, batches)) >= 2
    assert np.count_nonzero(np.diff(group_ids[order])) == len(set(group_ids)) - 1  # groups are contiguous


def test_color_jitter_matches_torchvision_without_clipping():
    images = torch.randint(
        90, 150, (1, 3, 8, 8), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
    )
    actual = adjust_colors(images, *torch.tensor([1.2, 0.7, 1.3]).view(3, 1, 1, 1))
    expected = v2.functional.adjust_contrast(v2.functional.adjust_brightness(images / 255, 1.2), 0.7)
    torch.testing.assert_close(
        actual.float(), 255 * v2.functional.adjust_saturation(expected, 1.3), atol=0.6, rtol=0
    )


def test_augmentation_flips_about_half_and_keeps_duplicates_equal():
    torch.manual_seed(0)
    images = torch.zeros(200, 3, 2, 2, dtype=torch.uint8)
    images[..., 0] = 200
    augmented = augment_images(images)
    assert 70 < (augmented[:, 0, 0, 1] > augmented[:, 0, 0, 0]).sum() < 130 and images[..., 0].all()
    batch = augment_batch(
        {"context": images, "body": (features := torch.ones(200, 8)), "face": images[..., :0]}
    )
    assert len(batch["context"].unique(dim=0)) == 1 and batch["body"] is features
