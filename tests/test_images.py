import os
import struct

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import amsa_lib as amsa
from amsa_lib.utils import download
from amsa_lib.utils.image import read_image


def mean_difference(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).mean()


@pytest.mark.parametrize(
    ("mode", "file_format"),
    [
        ("P", "PNG"),
        ("RGBA", "PNG"),
        ("CMYK", "JPEG"),
        ("RGB", "PNG"),
        ("RGB", "WEBP"),
        ("RGB", "HEIF"),
        ("RGB", "TIFF"),
    ],
)
def test_file_formats_give_similar_scores(starter, astronaut, tmp_path, mode, file_format):
    image, box = astronaut
    (image.quantize() if mode == "P" else image.convert(mode)).save(
        tmp_path / "file.jpg", file_format, quality=95
    )
    table, clean = (amsa.predict(starter, source, [box]) for source in (tmp_path / "file.jpg", image))
    assert table["has_face"][0] and mean_difference(table[amsa.CATEGORIES], clean[amsa.CATEGORIES]) < 0.02


def test_16_bit_grayscale_equals_8_bit(astronaut, tmp_path):
    gray = astronaut[0].convert("L")
    Image.fromarray(np.asarray(gray, np.uint16) * 257).save(tmp_path / "deep.png")
    assert mean_difference(read_image(tmp_path / "deep.png"), gray.convert("RGB")) == 0


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
def test_exif_orientation_is_applied_unless_disabled(astronaut, tmp_path, file_format):
    image, exif = astronaut[0].crop((0, 0, 400, 500)), Image.Exif()
    exif[0x0112], options = 6, {} if file_format == "TIFF" else {"quality": 95}
    image.rotate(90, expand=True).save(tmp_path / "phone", file_format, exif=exif.tobytes(), **options)
    for source in (tmp_path / "phone", Image.open(tmp_path / "phone"), (tmp_path / "phone").read_bytes()):
        assert mean_difference(read_image(source), image) < 4
    assert mean_difference(read_image(tmp_path / "phone", upright=False), image.rotate(90, expand=True)) < 4


def test_invalid_array_error_names_the_expected_shape(astronaut):
    array = np.asarray(astronaut[0])
    assert mean_difference(read_image(array / 255), array) == 0
    for invalid in (array.transpose(2, 0, 1), array.astype(float), array / 255 - 0.5, array[:0]):
        with pytest.raises(amsa.AmsaError, match=r"\(height, width, 3\)"):
            read_image(invalid)


def test_unreadable_file_error_names_the_file(tmp_path):
    (tmp_path / "notes.jpg").write_text("hello")
    for name, message in [("notes.jpg", "not an image"), ("gone.jpg", "No such file")]:
        with pytest.raises(amsa.AmsaError, match=f"{name}.*{message}"):
            read_image(tmp_path / name)


def test_pixel_limit_is_enforced(tmp_path):
    Image.new("1", (20000, 10000)).save(tmp_path / "huge.png")
    with pytest.raises(amsa.AmsaError, match="exceeds limit"):
        read_image(tmp_path / "huge.png")


def test_url_is_read_within_download_limits(astronaut, tmp_path, server_url, monkeypatch):
    astronaut[0].save(tmp_path / "a.png")
    url = f"{server_url}/a.png"
    assert mean_difference(read_image(url), astronaut[0]) == 0
    with pytest.raises(amsa.AmsaError, match="404"):
        read_image(url + "x")
    for limit, message in [("MAX_DOWNLOAD_BYTES", "hold at most"), ("MAX_DOWNLOAD_SECONDS", "take at most")]:
        with monkeypatch.context() as patch, pytest.raises(amsa.AmsaError, match=message):
            if limit.endswith("BYTES"):
                patch.setattr(download, limit, 1000)
            else:
                patch.setattr(download, "monotonic", iter(range(0, 10_000, 100)).__next__)
            read_image(url)


def test_malformed_metadata_does_not_prevent_reading(astronaut, tmp_path):
    entries = struct.pack("<HHHIIHHI4sI", 2, 0x0112, 3, 1, 6, 0x011A, 2, 3, b"72", 0)  # XResolution as text
    astronaut[0].rotate(90).save(tmp_path / "a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0" + entries, quality=95)
    metadata = PngImagePlugin.PngInfo()
    metadata.add_itxt("XML:com.adobe.xmp", " " * 2_000_000)
    astronaut[0].save(latin_1_path := tmp_path / os.fsdecode(b"caf\xe9.png"), pnginfo=metadata)
    for path in (tmp_path / "a.jpg", latin_1_path):
        assert mean_difference(read_image(path), astronaut[0]) < 4


def test_twelve_bit_values_in_a_sixteen_bit_file_fill_the_range(astronaut, tmp_path):
    gray = astronaut[0].convert("L")
    Image.fromarray(np.asarray(gray, np.uint16) << 4).save(tmp_path / "sensor.tiff")
    np.testing.assert_array_equal(read_image(tmp_path / "sensor.tiff"), gray.convert("RGB"))
