"""Pictures as people save them come out upright and in the right colours."""

import numpy as np
import pytest
import toy
from PIL import Image, ImageCms

from ecdm_jax import InputError
from ecdm_jax.data import images

PICTURE = toy.picture("red", 1, size=(16, 24))


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PICTURE.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)


def tagged(path):
    PICTURE.save(path, icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())


@pytest.mark.parametrize(
    ("name", "save", "expected"),
    [
        ("turned.png", turned, PICTURE),
        ("tagged.png", tagged, PICTURE),
        ("cmyk.jpg", lambda path: PICTURE.convert("CMYK").save(path, quality=100), PICTURE),
        ("grey.png", lambda path: PICTURE.convert("L").save(path), PICTURE.convert("L")),
        (
            "deep.png",
            lambda path: Image.fromarray(np.asarray(PICTURE.convert("L"), "u2") * 257).save(path),
            PICTURE.convert("L"),
        ),
        ("clear.png", lambda path: Image.new("RGBA", (24, 16)).save(path), Image.new("RGB", (24, 16), "white")),
        (
            "clear.gif",
            lambda path: Image.new("P", (24, 16)).save(path, transparency=0),
            Image.new("RGB", (24, 16), "white"),
        ),
    ],
)
def test_a_file_reads_as_a_viewer_shows_it(tmp_path, name, save, expected):
    save(tmp_path / name)
    read = images.read_image(tmp_path / name)
    np.testing.assert_allclose(np.asarray(read, int), np.asarray(expected.convert("RGB"), int), atol=4)
    assert images.read_image(read) == read


def test_unreadable_and_oversized_files_are_named(tmp_path, monkeypatch):
    PICTURE.save(tmp_path / "whole.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "whole.png").read_bytes()[:300])
    (tmp_path / "text.png").write_text("hello")
    for name in ("cut.png", "text.png", "absent.png"):
        with pytest.raises(InputError, match=name):
            images.read_image(tmp_path / name)
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(InputError, match="over the limit"):
        images.read_image(tmp_path / "whole.png")


def test_a_folder_gives_its_images_by_name(tmp_path):
    for name in ("b.JPG", "a.png", "._a.png", "notes.txt"):
        (tmp_path / name).touch()
    assert [path.name for path in images.list_images(tmp_path)] == ["a.png", "b.JPG"]


def test_a_mask_may_be_painted_on_a_transparent_layer():
    layer = Image.new("RGBA", (4, 2), (255, 255, 255, 0))
    layer.putpixel((1, 0), (255, 255, 255, 255))
    assert np.argwhere(images.read_mask(layer)).tolist() == [[0, 1]]
