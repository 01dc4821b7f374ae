import json
import shutil
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from ocdlib.vision import datasets
from ocdlib.vision.datasets import load_images
from ocdlib.vision.digits import make_digit_domains

SPLIT_LAYOUT = "{domain}/{split}/{label}/{number}.png"


def test_a_folder_and_its_zip_are_one_benchmark_decoded_once(make_tree, tmp_path, monkeypatch):
    folder = load_images(make_tree(tmp_path / "set" / "inner"), 8)
    monkeypatch.setattr(datasets, "_decode", None)
    zipped = load_images(shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set"), 8)
    assert zipped.fingerprint == folder.fingerprint
    assert isinstance(zipped.images, np.memmap)
    assert (zipped.images.shape, zipped.classes, zipped.domain_names) == (
        (60, 8, 8, 3),
        ["cat", "dog"],
        ["art", "photo", "sketch"],
    )
    assert np.bincount(folder.labels[folder.rows("val", ["art"])]).tolist() == [2, 2]
    assert len(folder.target_rows("art")) == 20


def test_a_group_stays_on_one_side_across_classes_and_domains_and_with_its_copies(make_tree, tmp_path):
    root = make_tree(tmp_path / "set", "{domain}/{label}/patient{number}__{label}.png", count=20)
    shutil.copy(root / "art" / "cat" / "patient0__cat.png", root / "art" / "cat" / "patient1__cat.png")
    data, patients = load_images(root, 8), np.array([path.name.split("__")[0] for path in sorted(root.rglob("*.png"))])
    held_out = set(patients[data.splits == "val"])
    assert len(held_out) in (4, 5)
    assert not held_out & set(patients[data.splits == "train"])
    assert len(set(data.groups)) == 19
    assert len(set(data.groups[np.isin(patients, ["patient0", "patient1"])])) == 1


def test_clutter_and_other_encodings_give_the_clean_folders_result(make_tree, tmp_path):
    root = make_tree(tmp_path / "set")
    grey = Image.fromarray(np.kron([[40, 200], [120, 80]], np.ones((8, 8))).astype(np.uint8))
    names = [root / "art" / "cat" / f"{number}.png" for number in range(5)]
    for name in names:
        grey.convert("RGB").save(name)
    clean = load_images(root, 8)

    exif = Image.Exif()
    exif[0x0112] = 6
    grey.save(names[0])
    grey.convert("RGBA").save(names[1])
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(names[2])
    grey.convert("CMYK").save(names[3].with_suffix(".JPG"), quality=100)
    grey.rotate(90).save(names[4].with_suffix(".jpeg"), exif=exif, quality=100)
    for name in names[3:]:
        name.unlink()
    for clutter in (".DS_Store", "art/cat/._0.png", "__MACOSX/art/cat/0.png", "art/Thumbs.db", "README.txt"):
        (root / clutter).parent.mkdir(parents=True, exist_ok=True)
        (root / clutter).write_bytes(b"not an image")
    messy = load_images(root, 8)
    np.testing.assert_allclose(messy.images.astype(int), clean.images, atol=2)
    np.testing.assert_array_equal(messy.labels, clean.labels)


def test_a_truncated_image_is_named_and_nothing_is_cached(make_tree, tmp_path):
    broken = make_tree(tmp_path / "set") / "photo" / "dog" / "3.png"
    broken.write_bytes(broken.read_bytes()[:200])
    with pytest.raises(ValueError, match=r"photo/dog/3\.png is not a readable image"):
        load_images(tmp_path / "set", 8)
    assert not list((tmp_path / "cache" / "images").iterdir())


def test_labels_agree_when_a_domain_lacks_a_class_or_spells_it_otherwise(make_tree, tmp_path):
    root = make_tree(tmp_path / "set")
    shutil.rmtree(root / "art" / "cat")
    (root / "photo" / "dog").rename(root / "photo" / "Dog")
    data = load_images(root, 8)
    assert data.classes == ["cat", "dog"]
    assert set(data.labels[data.domains == "art"]) == {1}


def test_copies_of_an_image_stay_on_one_side(make_tree, tmp_path):
    root = make_tree(tmp_path / "set")
    for image in list(root.rglob("*.png")):
        shutil.copy(image, image.with_stem(f"{image.stem} copy"))
    data = load_images(root, 8)
    train, validation = ({image.tobytes() for image in data.images[data.splits == split]} for split in ("train", "val"))
    assert (len(train), len(validation), train & validation) == (48, 12, set())


@pytest.mark.parametrize("first_label", [0, 1])
def test_pacs_split_lists(make_tree, tmp_path, first_label):
    root = make_tree(tmp_path, "pacs/images/{domain}/{label}/{number}.png", domains=["art_painting", "photo"]) / "pacs"
    (root / "splits").mkdir()
    for domain in ("art_painting", "photo"):
        for split, numbers in {"train": range(7), "crossval": range(7, 10), "test": range(10)}.items():
            lines = [
                f"{domain}/{name}/{n}.png {k}" for k, name in enumerate(["dog", "cat"], first_label) for n in numbers
            ]
            (root / "splits" / f"{domain}_{split}_kfold.txt").write_text("\r\n".join(lines) + "\r\n\r\n")
    data = load_images(root, 8)
    assert (len(data.rows("train", ["photo"])), len(data.rows("val", ["photo"])), len(data.target_rows("photo"))) == (
        14,
        6,
        20,
    )
    assert data.images[data.labels == 0, ..., 0].mean() > data.images[data.labels == 1, ..., 0].mean() + 10
    shutil.copytree(root / "images" / "photo", root / "images" / "unlisted")
    assert len(load_images(root, 8).target_rows("unlisted")) == 20
    (root / "images" / "photo" / "cat" / "0.png").unlink()
    with pytest.raises(ValueError, match=r"lists photo/cat/0\.png, which is missing"):
        load_images(root, 8)


@pytest.mark.parametrize(
    ("layout", "domains", "splits", "expected"),
    [
        ("PACS/{domain}/{label}/{number}.jpg", ["art_painting", "photo"], [""], ("photo", 8, 2, 10)),
        ("office_home/{domain}/{label}/{number}.jpg", ["Art", "Real World"], [""], ("real_world", 8, 2, 10)),
        ("office_home_dg/" + SPLIT_LAYOUT, ["art", "real_world"], ["train", "val"], ("real_world", 10, 10, 20)),
        ("digits_dg/" + SPLIT_LAYOUT, ["mnist", "syn"], ["train", "val"], ("syn", 10, 10, 20)),
        ("VLCS/" + SPLIT_LAYOUT, ["CALTECH", "SUN"], ["train", "crossval", "test", "full"], ("sun", 10, 10, 10)),
        ("VLCS/{domain}/{label}/{number}.jpg", ["Caltech101", "SUN09"], [""], ("sun09", 8, 2, 10)),
    ],
)
def test_the_layouts_of_dassl_and_domainbed(make_tree, tmp_path, layout, domains, splits, expected):
    data = load_images(make_tree(tmp_path / "data", layout, domains, splits=splits, count=5), 8)
    last = data.domain_names[-1]
    assert (
        last,
        len(data.rows("train", [last])),
        len(data.rows("val", [last])),
        len(data.target_rows(last)),
    ) == expected


def test_hugging_faces_parquet_equals_the_folder(make_tree, tmp_path):
    root = make_tree(tmp_path / "set")
    rows = [
        {
            "image": {"bytes": path.read_bytes(), "path": None},
            "domain": path.parts[-3],
            "label": int(path.parts[-2] == "cat"),
        }
        for path in sorted(root.rglob("*.png"))
    ]
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"names": ["dog", "cat"]}}}})}
    (tmp_path / "hub").mkdir()
    for number, part in enumerate([rows[:25], rows[25:]]):
        pq.write_table(pa.Table.from_pylist(part, metadata=metadata), tmp_path / "hub" / f"train-{number}.parquet")
    assert load_images(tmp_path / "hub", 8).fingerprint == load_images(root, 8).fingerprint


def test_wrong_layouts_are_explained(make_tree, tmp_path):
    (tmp_path / "pacs.zip").write_text("<!DOCTYPE html><title>Quota exceeded</title>")
    with pytest.raises(ValueError, match=r"pacs\.zip is not a whole zip archive.*DOCTYPE"):
        load_images(tmp_path / "pacs.zip", 8)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        load_images(tmp_path / "nowhere", 8)
    with pytest.raises(ValueError, match="does not fit the layout"):
        load_images(make_tree(tmp_path / "one", domains=["art"]), 8)
    with pytest.raises(ValueError, match="split above the domain"):
        load_images(
            make_tree(tmp_path / "swapped", "{split}/{domain}/{label}/{number}.png", splits=["train", "val"]), 8
        )
    with pytest.raises(ValueError, match="between domain and class must be a split"):
        load_images(make_tree(tmp_path / "deep", "{domain}/{label}/patient{number}/scan.png"), 8)
    Image.new("RGB", (8, 8)).save(make_tree(tmp_path / "stray") / "preview.png")
    with pytest.raises(ValueError, match=r"preview\.png does not fit"):
        load_images(tmp_path / "stray", 8)


def test_the_digit_domains_are_seeded_and_balanced():
    data = make_digit_domains(100)
    assert data.images.shape == (400, 24, 24, 3)
    assert [len(data.rows("val", [name])) for name in data.domain_names] == [20] * 4
    np.testing.assert_array_equal(data.images, make_digit_domains(100).images)
    assert (data.images != make_digit_domains(100, random_state=1).images).any()


def test_a_zip_with_a_damaged_member_is_named(make_tree, tmp_path):
    path = Path(shutil.make_archive(tmp_path / "set", "zip", make_tree(tmp_path / "set")))
    content = bytearray(path.read_bytes())
    content[content.index(b"art/cat/0.png") + 200] ^= 0xFF
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"set\.zip is damaged"):
        load_images(path, 8)


def test_an_accent_is_one_class_however_it_is_encoded(make_tree, tmp_path):
    for domain, form in {"art": "NFC", "photo": "NFD"}.items():
        root = make_tree(tmp_path / "set", domains=[domain], labels=[unicodedata.normalize(form, "café"), "tea"])
    assert load_images(root, 8).classes == ["café", "tea"]

    class Unflagged(zipfile.ZipInfo):
        """A name in UTF-8 without the flag that says so, as macOS writes it."""

        def _encodeFilenameFlags(self):
            return self.filename.encode(), self.flag_bits

    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for path in root.rglob("*.png"):
            archive.writestr(Unflagged(path.relative_to(root).as_posix()), path.read_bytes())
    assert load_images(tmp_path / "set.zip", 8).classes == ["café", "tea"]


GREY = np.kron([[0, 200], [120, 255]], np.ones((4, 4)))


@pytest.mark.parametrize(
    ("suffix", "pixels"),
    [
        (".tif", (GREY / 255).astype(np.float32)),
        (".tif", GREY.astype(np.int32)),
        (".tif", (GREY * 257).astype(np.uint16)),
        (".pgm", (GREY * 257).astype(np.uint16)),
        (".jp2", GREY.astype(np.uint8)),
    ],
)
def test_deep_grey_and_rarer_formats_keep_their_pixels(make_tree, tmp_path, suffix, pixels):
    root = make_tree(tmp_path / "set", count=1)
    (root / "art" / "cat" / "0.png").unlink()
    Image.fromarray(pixels).save(root / "art" / "cat" / f"0{suffix}")
    np.testing.assert_array_equal(load_images(root, 8).images[0, :, :, 0], GREY)


@pytest.mark.parametrize("pixels", [GREY.astype(np.float32), (GREY * 257).astype(np.int32), np.float32(GREY * np.nan)])
def test_a_32_bit_image_of_unknown_range_is_named(make_tree, tmp_path, pixels):
    Image.fromarray(pixels).save(make_tree(tmp_path / "set", count=1) / "art" / "cat" / "scan.tif")
    with pytest.raises(ValueError, match=r"art/cat/scan\.tif .*32-bit values run from"):
        load_images(tmp_path / "set", 8)


def test_no_domain_or_class_drops_out_in_silence(make_tree, tmp_path):
    root = make_tree(tmp_path / "set", count=1)
    (root / "scans").symlink_to(tmp_path / "unmounted")
    with pytest.raises(FileNotFoundError, match="scans is a broken link"):
        load_images(root, 8)
    (tmp_path / "unmounted").mkdir()
    with pytest.raises(ValueError, match="scans/ lies among the domains, and is empty"):
        load_images(root, 8)
    (root / "scans" / "cat").mkdir()
    (root / "scans" / "cat" / "1.dcm").touch()
    with pytest.raises(ValueError, match=r"scans/cat/1\.dcm is of no known image type"):
        load_images(root, 8)
    (root / "scans" / "cat" / "1.dcm").rename(root / "scans" / "cat" / "boxes.xml")
    assert load_images(root, 8).domain_names == ["art", "photo", "sketch"]


def test_a_damaged_image_is_named_where_an_open_file_cannot_be_removed(make_tree, tmp_path, monkeypatch):
    """Windows refuses to remove a file that is open or mapped. Linux lists both kinds under /proc."""
    if not Path("/proc/self/maps").exists():
        pytest.skip("needs Linux")
    unlink = Path.unlink

    def as_on_windows(path, missing_ok=False):
        if str(path) in Path("/proc/self/maps").read_text() or path in map(
            Path.resolve, Path("/proc/self/fd").iterdir()
        ):
            raise PermissionError(path)
        unlink(path, missing_ok)

    (make_tree(tmp_path / "set", count=1) / "photo" / "dog" / "0.png").write_bytes(b"")
    monkeypatch.setattr(Path, "unlink", as_on_windows)
    with pytest.raises(ValueError, match=r"photo/dog/0\.png is not a readable image"):
        load_images(tmp_path / "set", 8)


@pytest.mark.parametrize("label", [-1, None, 2])
def test_an_unlabelled_image_of_hugging_face_is_refused(label, tmp_path):
    rows = [{"image": {"bytes": b""}, "domain": "art", "label": each} for each in (0, label)]
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"names": ["dog", "cat"]}}}})}
    pq.write_table(pa.Table.from_pylist(rows, metadata=metadata), tmp_path / "train.parquet")
    with pytest.raises(ValueError, match=f"row 1 has the label {label}, which is no class"):
        load_images(tmp_path, 8)
