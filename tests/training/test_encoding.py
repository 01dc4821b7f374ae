"""From images, texts or a table of features to runs, through a frozen encoder."""

import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Barrier

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image
from scipy.special import softmax
from sklearn.base import clone

import ocdlib
from ocdlib.cli import main
from ocdlib.records import frozen
from ocdlib.records.benchmarks import BENCHMARKS, Benchmark
from ocdlib.records.shipping import ship
from ocdlib.training import encoding
from ocdlib.training.encoding import embed_texts, sample

TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
WORDS = ["good", "bad", "film", "book", "dull", "fine"]


def train(path, *options):
    return main(["train", "mine", "--data", str(path), *options])


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=180)
    columns = {"domain": np.repeat(["north", "south", "west"], 60), "label": np.array(["a", "b", "c"])[labels]}
    return pd.DataFrame(columns | {"x": labels + rng.normal(size=180), "y": rng.normal(size=180)}).round(3)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.csv"


@pytest.fixture(scope="module")
def text_encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    vocabulary = {word: number for number, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])}
    transformers.BertTokenizer(vocabulary, model_max_length=512).save_pretrained(folder)
    torch.manual_seed(0)
    transformers.BertModel(transformers.BertConfig(vocab_size=11, intermediate_size=16, **TINY)).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def image_encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dino")
    transformers.BitImageProcessor(image_mean=[0.4, 0.5, 0.6], image_std=[0.2, 0.3, 0.4]).save_pretrained(folder)
    torch.manual_seed(0)
    transformers.Dinov2Model(transformers.Dinov2Config(image_size=32, patch_size=4, **TINY)).save_pretrained(folder)
    return folder


@pytest.fixture
def in_float32(monkeypatch):
    monkeypatch.setattr("ocdlib.vision.models.best_precision", lambda device: torch.float32)


@pytest.mark.parametrize("profile", ["frozen", "frozen,head=trees"])
def test_a_runs_logits_are_those_of_its_head_on_its_training_rows(table, path, profile):
    table.to_csv(path, index=False)
    assert train(path) == 0
    runs = ocdlib.load_runs("mine", profile)
    assert [run.target for run in runs] == ["north", "south", "west"]
    for run in runs:
        training = run.training
        assert set(training.domains) == set(run.validation.domains) == {"north", "south", "west"} - {run.target}
        assert (len(training.labels) + len(run.validation), len(run.test)) == (120, 60)
        rows = np.concatenate([training.features, run.validation.features, run.test.features])
        np.testing.assert_allclose(np.sort(rows[:, 0]), np.sort(table["x"]), atol=1e-6)
        head = clone(training.estimator).fit(training.features, training.labels)
        np.testing.assert_allclose(softmax(run.test.logits, axis=1), head.predict_proba(run.test.features), atol=1e-3)


def test_nothing_of_the_target_reaches_its_head(table, path):
    table.loc[::7, "y"] = np.nan
    table.to_csv(path, index=False)
    assert train(path) == 0
    record = frozen.EXPERIMENT.read([frozen.task("mine", "frozen")])[0]
    is_target, arrays = record.arrays["domains"] == "north", record.arrays
    changed = {
        "features": np.where(is_target[:, None], 100 * arrays["features"] + 5, arrays["features"]),
        "labels": np.where(is_target, 0, arrays["labels"]),
    }
    other = replace(record, header=record.header | {"seconds": -1}, arrays=arrays | changed)
    first, second = (frozen.runs_of(each, "frozen")[0] for each in (record, other))
    np.testing.assert_array_equal(first.validation.logits, second.validation.logits)
    assert not np.array_equal(first.test.logits, second.test.logits)


def test_seeds_split_the_sources_differently_and_keep_the_target(table, path):
    table.to_csv(path, index=False)
    assert train(path) == 0
    first, second = (run for run in ocdlib.load_runs("mine", seeds=[0, 1]) if run.target == "west")
    assert (first.seed, second.seed) == (0, 1)
    np.testing.assert_array_equal(first.test.features, second.test.features)
    assert not np.array_equal(first.validation.features, second.validation.features)


@pytest.mark.parametrize("per_patient", [2, 12])
def test_a_patients_rows_stay_on_one_side_and_patients_are_no_feature(table, path, per_patient):
    patients = table.index // per_patient
    table.assign(y=patients % 7 * 100 + patients // 7, patient=[f"p{n}" for n in patients]).to_csv(path, index=False)
    assert train(path, "--group", "Patient") == 0
    for run in ocdlib.load_runs("mine", seeds=[0, 1, 2]):
        assert run.test.features.shape == (60, 2)
        assert not set(run.training.features[:, 1]) & set(run.validation.features[:, 1])
        assert 0.1 < len(run.validation) / 120 <= 0.4
    assert train(path, "--drop", "patient") == 1  # The same rows without their groups are other data.


def test_of_two_commands_at_once_with_one_name_and_other_tables_one_is_refused(table, tmp_path, monkeypatch):
    paths, both_have_checked = [tmp_path / "a.csv", tmp_path / "b.csv"], Barrier(2, timeout=60)
    for number, path in enumerate(paths):
        table.assign(y=table["y"] + number).to_csv(path, index=False)

    def vectors(*arguments, compute=encoding._vectors):
        both_have_checked.wait()
        return compute(*arguments)

    monkeypatch.setattr(encoding, "_vectors", vectors)
    with ThreadPoolExecutor(2) as pool:
        codes = list(pool.map(train, paths))
    assert sorted(codes) == [0, 1]
    kept = ocdlib.load_runs("mine")[0].test.features[:, 1].mean()
    assert kept == pytest.approx(table["y"][:60].mean() + codes.index(0), abs=1e-5)


def test_an_accent_in_a_name_is_the_same_however_it_is_encoded(table, path):
    table.replace("west", "Su\u0308d").to_csv(path, index=False)
    assert train(path) == 0
    assert ocdlib.load_runs("mine")[0].target == "S\u00fcd"


def _zipped(table, folder):
    with zipfile.ZipFile(folder / "t.zip", "w") as archive:
        archive.writestr("export/t.csv", table.to_csv(index=False))
    return folder / "t.zip"


@pytest.mark.parametrize(
    "save",
    [
        lambda table, folder: table.to_csv(folder / "t.csv") or folder / "t.csv",
        lambda table, folder: table.to_csv(folder / "t.csv", index=False, sep=";", decimal=",") or folder / "t.csv",
        lambda table, folder: table.to_csv(folder / "t.csv.gz", index=False) or folder / "t.csv.gz",
        lambda table, folder: table.to_parquet(folder / "t.parquet") or folder / "t.parquet",
        _zipped,
    ],
)
def test_a_table_saved_another_way_is_the_same_data(table, path, tmp_path, save):
    table.to_csv(path, index=False)
    assert train(path) == train(save(table, tmp_path)) == 0  # Other data under the same name is refused.
    table.loc[0, "x"] += 1
    assert train(save(table, tmp_path)) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.drop(columns="label"), "no column named 'label'"),
        (lambda table: table.assign(domain="north"), "has 1 domains"),
        (lambda table: table.assign(label=table["label"].mask(table.index == 4, "NA")), "Row 6, column 'label'"),
        (lambda table: table.assign(label=table["label"].mask(table.index == 4, "d")), "The class 'd' is in fewer"),
        (lambda table: table.assign(domain=table["domain"].mask(table.index < 3, "east")), "'east' has 3 examples"),
        (lambda table: table.assign(x=table["x"].mask(table.index == 0, np.inf)), "Row 2, column 'x'"),
        (lambda table: table.assign(review=[f"text {n}" for n in table.index]), "name it with --text"),
    ],
)
def test_a_table_that_cannot_be_a_benchmark_is_refused_with_the_cause(table, path, tmp_path, capsys, change, message):
    change(table).to_csv(path, index=False)
    assert train(path) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.rglob("*.npz"))


@pytest.mark.parametrize("option", [["--single-source"], ["--seeds", "0"], ["--augmentation", "dsu"]])
def test_a_table_refuses_the_options_of_fine_tuning(table, path, capsys, option):
    table.to_csv(path, index=False)
    assert train(path, *option) == 1
    assert f"{option[0]} is not for the profile frozen" in capsys.readouterr().err


def test_a_texts_vector_is_its_mean_state_whatever_shares_its_batch(text_encoder, in_float32):
    texts = ["good film good book", "bad", "dull book"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(text_encoder)
    model = transformers.BertModel.from_pretrained(text_encoder, use_kernels=False).eval()
    alone = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0).detach() for text in texts]
    np.testing.assert_allclose(embed_texts(texts, str(text_encoder), 128, torch.device("cpu")), alone, atol=1e-5)


def test_texts_become_runs_with_no_sentence_kept_and_copies_on_one_side(table, path, tmp_path, text_encoder):
    rng = np.random.default_rng(0)
    texts = table.iloc[::2].assign(Review=[" ".join(rng.choice(WORDS, 8)) for _ in range(90)])
    pd.concat([texts, texts]).to_csv(path, index=False)
    profile = f"frozen,encoder={text_encoder}"
    assert train(path, "--text", "review", "--profile", profile) == 0
    for run in ocdlib.load_runs("mine", profile):
        distances = np.linalg.norm(run.validation.features[:, None] - run.training.features, axis=2)
        assert distances.min() > 0
        assert run.test.features.shape == (60, 16)
    record = frozen.EXPERIMENT.read([frozen.task("mine", profile)])[0]
    assert set(record.arrays) == {"features", "scale", "labels", "domains"}


def test_an_images_vector_is_the_encoders_class_token(make_tree, tmp_path, image_encoder, in_float32):
    folder, profile = make_tree(tmp_path / "images"), f"frozen,encoder={image_encoder},size=16"
    assert train(folder, "--profile", profile) == 0
    processor = transformers.AutoImageProcessor.from_pretrained(image_encoder, do_resize=False, do_center_crop=False)
    model = transformers.Dinov2Model.from_pretrained(image_encoder, use_kernels=False).eval()
    images = [Image.open(file) for file in (folder / "art" / "dog").iterdir()]
    expected = model(**processor(images, return_tensors="pt")).pooler_output.detach().numpy()
    run = ocdlib.load_runs("mine", profile)[0]
    found = run.test.features[run.test_labels == run.classes.index("dog")]
    assert abs(found[:, None] - expected).max(axis=2).min(axis=0).max() < abs(expected).max() / 127


def test_a_groups_images_stay_on_one_side_of_the_heads_split(make_tree, tmp_path, image_encoder, capsys):
    folder = make_tree(tmp_path / "images", "{domain}/{label}/{domain}{number}__{label}.png")
    profile = f"frozen,encoder={image_encoder},size=16"
    assert train(folder, "--profile", profile) == 0
    record = frozen.EXPERIMENT.read([frozen.task("mine", profile)])[0]
    assert np.bincount(record.arrays["groups"]).tolist() == [2] * 30
    group_of = dict(zip(map(bytes, frozen.unpack(record.arrays)), record.arrays["groups"], strict=True))
    for run in ocdlib.load_runs("mine", profile, seeds=[0, 1]):
        parts = run.training.features, run.validation.features.astype(np.float32)
        training, validation = ({group_of[bytes(row)] for row in part} for part in parts)
        assert (len(training), len(validation), training & validation) == (16, 4, set())

    assert train(make_tree(tmp_path / "one", "{domain}/{label}/IMG__{number}.png"), "--profile", profile) == 1
    assert "too few groups" in capsys.readouterr().err


@pytest.mark.parametrize("has_texts", [False, True])
def test_a_record_shipped_without_its_rows_gives_the_same_logits(
    table, path, tmp_path, monkeypatch, text_encoder, has_texts
):
    monkeypatch.setitem(BENCHMARKS, "mine", Benchmark("Mine", ships_features=False))
    profile = "frozen"
    if has_texts:  # Many of them are copies.
        table["text"] = [" ".join(words) for words in np.random.default_rng(0).choice(WORDS, (len(table), 2))]
        profile += f",encoder={text_encoder}"
    table.to_csv(path, index=False)
    assert train(path, "--profile", profile) == 0
    whole = ocdlib.load_runs("mine", profile)
    ship("mine", tmp_path / "shipped")
    monkeypatch.setenv("OCDLIB_RESULTS", str(tmp_path / "shipped"))
    for run, bare in zip(whole, ocdlib.load_runs("mine", profile), strict=True):
        assert bare.training is bare.validation.features is bare.test.features is None
        np.testing.assert_array_equal(bare.validation.logits, run.validation.logits)
        np.testing.assert_array_equal(bare.validation_labels, run.validation_labels)
    with pytest.raises(ValueError, match="let us ship only logits"):
        ocdlib.load_runs("mine", profile, seeds=1)


def test_clip_gives_the_vectors_of_its_image_half(make_tree, tmp_path, capsys):
    vision = TINY | {"image_size": 32, "patch_size": 16, "intermediate_size": 8}
    text = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.CLIPConfig(text_config=text, vision_config=vision)
    transformers.CLIPModel(config).save_pretrained(tmp_path / "clip")
    transformers.CLIPImageProcessor().save_pretrained(tmp_path / "clip")
    folder, profile = make_tree(tmp_path / "images"), f"frozen,encoder={tmp_path / 'clip'}"
    assert train(folder, "--profile", f"{profile},size=48") == 0
    assert ocdlib.load_runs("mine", f"{profile},size=48")[0].test.features.shape == (20, 16)
    assert train(folder, "--profile", f"{profile},size=8") == 1
    assert "clip cannot take images of 8 pixels" in capsys.readouterr().err


def test_more_tokens_than_an_encoder_reads_are_refused(text_encoder):
    with pytest.raises(ValueError, match="reads at most 512 tokens"):
        embed_texts(["good"], str(text_encoder), 600, torch.device("cpu"))


def test_a_sample_takes_all_of_a_small_domain_and_equally_from_the_rest():
    domains = np.repeat(["a", "b", "c"], [5, 100, 300])
    rows = sample(domains, 105)
    assert len(set(rows)) == 105
    assert pd.Series(domains[rows]).value_counts().to_dict() == {"a": 5, "b": 50, "c": 50}


def test_large_numbers_that_lie_close_together_stay_apart():
    seconds = 1.7e9 + np.arange(6.0)[:, None]
    np.testing.assert_array_equal(frozen.unpack(frozen.pack_features(seconds)), seconds)
