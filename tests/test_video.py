"""Videos: decoding as a player does, tracking, and the predict command's outputs."""

import re
import shutil
from fractions import Fraction
from itertools import takewhile

import av
import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps
from skimage import data

import amsa_lib as amsa
from amsa_lib.__main__ import main
from amsa_lib.constants import BOX
from amsa_lib.export.smoothing import CaptionSmoother
from amsa_lib.inference import video
from amsa_lib.inference.predict import predict_frames
from amsa_lib.inference.tracking import Tracker
from amsa_lib.models.metadata import ModelMetadata
from amsa_lib.visualization.timeline import plot_timeline

BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])


@pytest.fixture
def video_path(astronaut, tmp_path):
    """Two seconds at ten frames a second, with sides of odd length."""
    with video.open_video_writer(tmp_path / "clip.mp4") as write_frame:
        for frame in range(20):
            write_frame(frame / 10, astronaut[0].crop((frame, 0, frame + 401, 451)))
    return tmp_path / "clip.mp4"


def write_video(path, frames, codec="mpeg4", configure=lambda stream: None, **options):
    with av.open(path, "w", **options) as container:
        stream = container.add_stream(codec, 25, width=frames[0].width, height=frames[0].height)
        stream.codec_context.bit_rate = 4_000_000
        configure(stream)
        for frame in frames:
            is_image = isinstance(frame, Image.Image)
            container.mux(stream.encode(av.VideoFrame.from_image(frame) if is_image else frame))
        container.mux(stream.encode())
    return path


def compute_first_frame_error(path, expected):
    _, frame = next(video.read_frames(path, 2))
    assert frame.size == expected.size
    return np.abs(np.asarray(frame, float) - expected).mean()


def track_scene(positions_by_frame, fps=2):
    """Paste three distinct photos at their x positions, or omit them. Return each one's set of tracks."""
    photos = [
        Image.fromarray(load()).resize((60, 150)) for load in (data.astronaut, data.chelsea, data.rocket)
    ]
    tracker, tracks = Tracker(), [set(), set(), set()]
    for index, positions in enumerate(positions_by_frame):
        image = Image.new("RGB", (640, 200), "gray")
        visible = {person: x for person, x in enumerate(positions) if x is not None}
        for person, x in visible.items():
            image.paste(photos[person], (x, 20))
        boxes = np.reshape([(x, 20.0, x + 60, 170) for x in visible.values()], (-1, 4))
        for person, track in zip(visible, tracker.update(image, boxes, index / fps), strict=True):
            tracks[person].add(track)
    return tracks


def test_command_annotates_video_at_requested_fps(video_path, tmp_path):
    main(["predict", "starter", str(video_path), "--out", str(tmp_path), "--fps", "1.25"])
    table = pd.read_csv(tmp_path / "predictions.csv")
    assert table["seconds"].tolist() == [0, 0.8, 1.6] and table["person"].tolist() == [1, 1, 1]
    with av.open(tmp_path / "clip.mp4.annotated.mp4") as written:
        assert [frame.time for frame in written.decode()] == pytest.approx([0, 0.8, 1.6])
    assert (tmp_path / "clip.mp4.timeline.annotated.png").exists()


def test_video_without_people_still_writes_outputs(tmp_path, capsys):
    with video.open_video_writer(tmp_path / "sky.mp4") as write_frame:
        write_frame(0, Image.new("RGB", (64, 48), "skyblue"))
    main(["predict", "starter", str(tmp_path / "sky.mp4"), "--out", str(tmp_path)])
    assert "Found nobody" in capsys.readouterr().out and pd.read_csv(tmp_path / "predictions.csv").empty


def test_invalid_video_or_fps_is_refused(starter, video_path):
    assert len(amsa.predict(starter, video_path, boxes=[0, 0, 300, 400], fps=100)) == 20
    with pytest.raises(amsa.AmsaError, match="above 0"):
        amsa.predict(starter, video_path, fps=0)
    video_path.write_text("not a video")
    with pytest.raises(amsa.AmsaError, match="Cannot read .*clip.mp4"):
        amsa.predict(starter, video_path)


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_display_matrix_is_applied(astronaut, tmp_path, degrees, is_mirrored):
    stored = astronaut[0].resize((128, 96))
    path = write_video(
        tmp_path / "phone.mp4",
        [stored],
        configure=lambda s: s.set_display_rotation(degrees, hflip=is_mirrored),
    )
    expected = stored.rotate(degrees, expand=True)
    assert compute_first_frame_error(path, ImageOps.mirror(expected) if is_mirrored else expected) < 8


def test_anamorphic_video_is_stretched(astronaut, tmp_path):
    def configure(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(64, 45)

    path = write_video(tmp_path / "pal.mp4", [astronaut[0].resize((720, 576))], configure=configure)
    assert compute_first_frame_error(path, astronaut[0].resize((1024, 576))) < 8


@pytest.mark.parametrize("transfer", [16, 18])
def test_hdr_video_equals_its_sdr_source(astronaut, tmp_path, transfer):
    """The PQ and HLG formulas of ITU-R BT.2100, with white at 203 nits (BT.2408)."""
    nits = 203 * (np.asarray(astronaut[0]) / 255) ** 2.4 @ BT709_TO_BT2020.T + 1e-6
    power = (nits / 10_000) ** 0.15930176
    scene = nits / 1000 * (nits @ [0.2627, 0.678, 0.0593] / 1000)[..., None] ** (1 / 1.2 - 1)
    logarithmic = 0.17883277 * np.log((12 * scene - 0.28466892).clip(1e-9)) + 0.55991073
    signal = {
        16: ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375,
        18: np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithmic),
    }[transfer]

    def configure(stream):
        codec = stream.codec_context
        codec.pix_fmt, codec.color_trc, codec.color_primaries, codec.colorspace = (
            "yuv420p10le",
            transfer,
            9,
            9,
        )

    frame = av.VideoFrame.from_ndarray((signal * 65535).astype(np.uint16), "rgb48le")
    frames = [frame.reformat(format="yuv420p10le", dst_colorspace="BT2020")]
    assert (
        compute_first_frame_error(write_video(tmp_path / "hdr.mkv", frames, "ffv1", configure), astronaut[0])
        < 4
    )


@pytest.mark.parametrize(("name", "container"), [("a.3gp", "3gp"), ("a.MTS", "mpegts"), ("a:b", "nut")])
def test_any_container_is_a_video(astronaut, tmp_path, name, container, capsys):
    path = write_video(tmp_path / name, [astronaut[0].resize((64, 64))] * 25, format=container)
    assert video.is_video(path) and len(list(video.read_frames(path, 2))) == 2
    assert not capsys.readouterr().out


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_truncated_video_keeps_its_frames_and_names_its_end(astronaut, tmp_path, suffix, capsys):
    frames = [astronaut[0].rotate(3 * index).resize((96, 96)) for index in range(100)]
    options = {"movflags": "faststart"} if suffix == "mp4" else {}
    path = write_video(tmp_path / f"cut.{suffix}", frames, options=options)
    path.write_bytes(path.read_bytes()[: int(0.7 * path.stat().st_size)])
    assert len(list(video.read_frames(path, 2))) == 6
    assert re.search(r"truncated: it ends at 2\.\d of 4.0 seconds", capsys.readouterr().out)


def test_directory_includes_its_videos(video_path, astronaut, tmp_path):
    shutil.copy(video_path, tmp_path / "copy.bin")
    astronaut[0].save(tmp_path / "photo.jpg")
    (tmp_path / "notes.txt").write_text("not a video\n" * 2000)
    main(["predict", "starter", str(tmp_path), "--out", str(tmp_path / "out"), "--fps", "0.6"])
    table = pd.read_csv(tmp_path / "out/predictions.csv")
    assert table["file"].tolist() == ["clip.mp4"] * 2 + ["copy.bin"] * 2 + ["photo.jpg"]
    assert (table["person"] == 1).all() and table["seconds"].isna().tolist() == [False] * 4 + [True]
    assert len(list(tmp_path.glob("out/*.annotated.mp4"))) == 2


def test_interrupted_video_leaves_no_output(video_path, tmp_path, monkeypatch):
    def interrupt(table):
        raise KeyboardInterrupt

    monkeypatch.setattr("amsa_lib.export.outputs.plot_timeline", interrupt)
    with pytest.raises(SystemExit, match="Interrupted"):
        main(
            [
                "predict",
                "starter",
                str(video_path),
                "--box",
                "0",
                "0",
                "99",
                "99",
                "--out",
                str(tmp_path / "out"),
            ]
        )
    assert [path.name for path in (tmp_path / "out").iterdir()] == [".amsa-unfinished"]


@pytest.mark.parametrize(
    "positions",
    [
        [(x, 500 - x) for x in range(0, 500, 40)],  # a crossing
        [(x,) for x in range(0, 560, 130)],  # four box widths a second
        [(0, 300)] * 2 + [(None, 300)] * 7 + [(500, 300)],  # an absence
        [(0, 300), (300, 0)],  # an exchange of positions
        [(100,), (100,), (None, 100), (None, None, 100), (400, None, 100)],  # others take the position
    ],
)
def test_each_person_keeps_one_own_track(positions):
    tracks = [person_tracks for person_tracks in track_scene(positions) if person_tracks]
    assert all(len(person_tracks) == 1 for person_tracks in tracks)
    assert len(set.union(*tracks)) == len(tracks)


def test_captions_ignore_noise_and_follow_a_lasting_change():
    names, rng = list("abcdef"), np.random.default_rng(0)
    smoother, captions = CaptionSmoother(ModelMetadata(names, max_labels=8)), []
    for index in range(40):
        scores = np.array([0.7, 0.7, 0.7, 0.68, 0.1, 0.1] if index < 20 else [0.1, 0.1, 0.1, 0.1, 0.9, 0.1])
        table = pd.DataFrame([scores + rng.uniform(-0.08, 0.08, 6)], columns=names).assign(person=1)
        captions.append(tuple(smoother.update(table, index / 2)["labels"][0]))
    assert len(set(captions[:20])) == 1 and captions[24] == ("e",)


@pytest.mark.release
def test_three_walkers_get_three_numbers(starter, outside_directory):
    results = predict_frames(starter, outside_directory / "people_walking.mp4", None, 2)
    table = pd.concat(table for _, table in takewhile(lambda result: result[0].seconds <= 24, results))
    assert table["person"].unique().tolist() == [1, 2, 3]


def test_white_haired_woman_keeps_her_number(starter, outside_directory):
    table = amsa.predict(starter, outside_directory / "crowd_moving.mp4")
    leftmost = table[table["seconds"] > 0.4].sort_values("x1").groupby("seconds").head(1)
    assert leftmost["person"].nunique() == 1 and (leftmost[BOX[0]] < 200).all()
    her_rows = table[table["person"] == leftmost["person"].iloc[0]]
    assert len(her_rows) == table["seconds"].nunique() and her_rows["y1"].max() < 640


def test_happiness_appears_only_when_the_woman_laughs(clip, outside_directory):
    table = amsa.predict(clip, outside_directory / "one_person_expressions.mp4", fps=0.5)
    is_happy = table["labels"].map(lambda labels: "Happiness" in labels)
    assert table["person"].nunique() == 1
    assert not is_happy[table["seconds"] < 8].any() and is_happy[table["seconds"] > 12].any()
    assert "Happiness" in [label.get_text() for label in plot_timeline(table).axes[0].get_yticklabels()]


@pytest.mark.parametrize(("suffix", "codec"), [("wmv", "wmv2"), ("mpg", "mpeg2video"), ("m2ts", "h264")])
def test_truncation_is_reported_for_formats_that_state_no_length(astronaut, tmp_path, suffix, codec, capsys):
    frames = [astronaut[0].rotate(3 * index).resize((96, 96)) for index in range(100)]
    path = write_video(tmp_path / f"cut.{suffix}", frames, codec)
    assert len(list(video.read_frames(path, 2))) == 8 and "truncated" not in capsys.readouterr().out
    path.write_bytes(path.read_bytes()[: int(0.7 * path.stat().st_size)])
    assert len(list(video.read_frames(path, 2))) == 6 and "truncated" in capsys.readouterr().out


def test_number_is_not_handed_on_across_a_cut(astronaut):
    """The next shot has someone in the same clothes at the same position."""
    tracker, tracks, box = Tracker(), [], np.array([[100.0, 20, 160, 170]])
    for index, color in enumerate(["gray", "gray", "navy", "navy"]):
        (image := Image.new("RGB", (640, 200), color)).paste(astronaut[0].resize((60, 150)), (100, 20))
        tracks += tracker.update(image, box, index / 2)
    assert tracks[0] is tracks[1] and tracks[1] is not tracks[2] and tracks[2] is tracks[3]
