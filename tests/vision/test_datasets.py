import json
import shutil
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
