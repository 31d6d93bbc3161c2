"""COLMAP's text files, as editors on Windows save them."""

import pytest

from splatpack.errors import FormatError
from splatpack.render.camera_files import as_cameras


def cameras_from(folder, name, encoding):
    (folder / "cameras.txt").write_text("# Caméras\n1 PINHOLE 32 24 30 30 16 12\n", encoding, newline="\r\n")
    (folder / "images.txt").write_text(f"# Posé\n1 1 0 0 0 0 0 3 1 {name}\n\n", encoding, newline="\r\n")
    return list(as_cameras(folder))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_names_come_through_any_unicode_encoding(tmp_path, encoding):
    assert [camera.name for camera in cameras_from(tmp_path, "été 場.jpg", encoding)] == ["été 場.jpg"]


def test_a_legacy_encoding_is_named_where_it_would_garble_a_name(tmp_path):
    assert cameras_from(tmp_path, "a.jpg", "cp1252")[0].fx == 30
    with pytest.raises(FormatError, match=r"images\.txt: .*'été\.jpg' in Windows-1252"):
        cameras_from(tmp_path, "été.jpg", "cp1252")
