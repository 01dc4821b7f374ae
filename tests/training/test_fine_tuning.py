"""From a folder of pixels to records."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import transformers

from ocdlib import MultiDomainTemperatureScaling, evaluate, load_runs
from ocdlib.cli import main
from ocdlib.core.outputs import FIELDS
from ocdlib.evaluation import applicable
from ocdlib.records import benchmarks
from ocdlib.records.catalogue import whole_seeds
from ocdlib.records.fine_tuned import EXPERIMENT
from ocdlib.training import fine_tuning
from ocdlib.training.fine_tuning import has_ablations

PROFILE = "cpu,backbone=small_cnn,size=12,epochs=2"
ONE_RUN = ("--seeds", "1", "--domains", "art")


def train(folder, *options, profile=PROFILE):
    return main(["train", "mine", "--data", str(folder), "--profile", profile, "--workers", "1", *options])


def test_a_users_folder_becomes_records_that_every_method_reads(make_tree, tmp_path, capsys):
    folder = make_tree(tmp_path / "images")
    assert train(folder, "--seeds", "0") == train(folder, "--seeds", "1", "--domains", "art") == 0
    with pytest.warns(UserWarning, match="seed 1: photo, sketch"):
        runs = load_runs(["mine"], PROFILE)
    assert whole_seeds("mine", PROFILE) == {0}
    for run in runs:
        assert set(run.validation.fields()) == set(FIELDS)
        assert set(run.validation.domains) == {"art", "photo", "sketch"} - {run.target}
        assert (len(run.validation), len(run.test), len(run.extras["all_features/MDTS"])) == (8, 20, 20)
        assert ("style_variance" in run.extras) == (run.seed == 0)
        assert str(tmp_path) not in str(run.header)
    assert np.isfinite(evaluate(runs, applicable(runs))[["ece", "nll"]]).all(axis=None)

    shutil.rmtree(tmp_path / "cache")
    assert train(folder, "--seeds", "1", "--domains", "art") == 0
    assert not (tmp_path / "cache" / "checkpoints").exists()
    (folder / "art" / "cat" / "0.png").unlink()
    assert train(folder) == 1
    assert "come from other data" in capsys.readouterr().err


def test_each_calibrating_loss_gives_a_record_of_logits(make_tree, tmp_path):
    folder, names = make_tree(tmp_path / "images", domains="ab"), ["plain", *benchmarks.CALIBRATING_LOSSES]
    for name in names:
        assert train(folder, "--seeds", "1", "--augmentation", name) == 0
    plain, *others = (run for run in load_runs("mine", PROFILE, names) if run.target == "a")
    for run in others:
        assert [*run.test.fields(), *run.validation.fields(), *run.extras] == ["domains", "domains"]
        np.testing.assert_array_equal(run.test_labels, plain.test_labels)
    assert [run.augmentation for run in others] == names[1:]


def test_the_targets_labels_do_not_reach_a_record(make_tree, tmp_path, monkeypatch):
    task = {"benchmark": "mine", "profile": PROFILE, "augmentation": "mixstyle", "target": "art", "seed": 0}
    data = fine_tuning.load_images(make_tree(tmp_path / "images"), 12)
    first = fine_tuning.compute(tmp_path / "images", task).arrays
    flipped = replace(data, labels=np.where(data.domains == "art", 1 - data.labels, data.labels), fingerprint="other")
    monkeypatch.setattr(fine_tuning, "load_images", lambda *arguments: flipped)
    second = fine_tuning.compute(tmp_path / "images", task).arrays
    assert [name for name in first if not np.array_equal(first[name], second[name])] == ["0/test/labels"]


def test_probing_in_bfloat16_is_close_to_float32(make_tree, tmp_path, monkeypatch):
    task = {"benchmark": "mine", "profile": PROFILE, "augmentation": "plain", "target": "art", "seed": 0}
    folder, logits = make_tree(tmp_path / "images"), []
    for precision in (torch.float32, torch.bfloat16):
        monkeypatch.setattr("ocdlib.vision.models.best_precision", lambda device, precision=precision: precision)
        logits.append(fine_tuning.compute(folder, task).arrays["0/test/views/domain_styles"])
    assert 0 < abs(logits[0] - logits[1]).max() < 0.02


def test_one_model_serves_every_arrangement_of_a_single_source(make_tree, tmp_path):
    folder = make_tree(tmp_path / "images", domains="abcd")
    assert train(folder, "--seeds", "0", "--single-source", "--domains", "a") == 0
    with pytest.warns(UserWarning, match="seed 0: b, c, d"):
        runs = load_runs(["mine"], PROFILE, single_source=True)
    assert [(run.source, "".join(np.unique(run.validation.domains)), run.target) for run in runs] == [
        ("a", "cd", "b"),
        ("a", "bd", "c"),
        ("a", "bc", "d"),
    ]


def test_a_users_copy_of_a_benchmark_is_not_mixed_with_shipped_augmentations(make_tree, tmp_path):
    assert {run.augmentation for run in load_runs(["pacs"], augmentations=["plain", "dsu"])} == {"plain", "dsu"}
    task = {"benchmark": "pacs", "profile": "cpu", "augmentation": "plain", "target": "art", "seed": 1}
    result = fine_tuning.compute(make_tree(tmp_path / "images"), task | {"profile": PROFILE})
    EXPERIMENT.run(lambda task: result, [task], workers=1)
    assert [run.target for run in load_runs(["pacs"], augmentations=["plain", "dsu"])] == ["art"]


def test_the_counts_come_first_and_a_domain_may_be_spelled_as_its_folder(make_tree, tmp_path, capsys):
    folder = make_tree(tmp_path / "images", domains=["Art", "Real World"])
    assert train(folder, "--seeds", "1", "--domains", "Real World,real-world") == 0
    assert [record.parameters["target"] for record in EXPERIMENT.search("benchmark", profile=PROFILE)] == ["real_world"]
    printed = capsys.readouterr()
    assert [line.split() for line in printed.out.splitlines()[:5]] == [
        ["mine:", "40", "images,", "2", "domains,", "2", "classes"],
        ["art", "real_world"],
        ["cat", "10", "10"],
        ["dog", "10", "10"],
        ["all", "classes", "20", "20"],
    ]
    assert "mine, target real_world, seed 1: epoch 1 of 2, batch 1 of 2" in printed.err


@pytest.mark.slow
def test_worker_processes_show_their_progress(make_tree, tmp_path):
    folder = make_tree(tmp_path / "images", domains="ab")
    code = "import sys; from ocdlib.cli import main; sys.exit(main())"
    options = ["--data", str(folder), "--profile", PROFILE, "--seeds", "1", "--workers", "2"]
    done = subprocess.run([sys.executable, "-c", code, "train", "mine", *options], capture_output=True, text=True)
    assert done.returncode == 0
    assert all(f"target {domain}, seed 1: epoch 1 of 2" in done.stderr for domain in "ab")


@pytest.mark.parametrize("learning_rate", [30, 1e30])
def test_a_diverged_run_is_named_and_leaves_no_record(make_tree, tmp_path, capsys, learning_rate):
    profile = f"{PROFILE},optimizer=sgd,learning_rate={learning_rate}"
    assert train(make_tree(tmp_path / "images"), *ONE_RUN, profile=profile) == 1
    assert "The run mine, target art, seed 1 has no record. Training diverged" in capsys.readouterr().err
    assert not list((tmp_path / "results").rglob("*.npz"))


def test_a_huge_temperature_is_not_taken_for_divergence(make_tree, tmp_path, monkeypatch):
    monkeypatch.setattr(
        MultiDomainTemperatureScaling, "predict_temperature", lambda self, outputs: np.full(len(outputs), 1e6)
    )
    assert train(make_tree(tmp_path / "images"), "--seeds", "0", "--domains", "art") == 0
    (record,) = EXPERIMENT.search("benchmark", profile=PROFILE)
    assert set(record.arrays["0/extras/all_features/MDTS"]) == {65504}


def test_a_truncated_checkpoint_and_image_cache_are_made_again(make_tree, tmp_path):
    folder = make_tree(tmp_path / "images")
    task = {"benchmark": "mine", "profile": PROFILE, "augmentation": "plain", "target": "art", "seed": 1}
    first = fine_tuning.compute(folder, task).arrays
    cached = list((tmp_path / "cache").glob("*/*"))
    assert {path.parent.name for path in cached} == {"checkpoints", "images"}
    for path in cached:
        path.write_bytes(path.read_bytes()[:2000])
    np.testing.assert_equal(fine_tuning.compute(folder, task).arrays, first)


def test_an_unwritable_results_folder_is_named_before_any_work(make_tree, tmp_path, capsys):
    (tmp_path / "results").write_text("A file is in the way.")
    assert train(make_tree(tmp_path / "images")) == 1
    assert "Set OCDLIB_RESULTS to another folder" in capsys.readouterr().err
    assert not (tmp_path / "cache").exists()


def test_paper_short_is_the_papers_recipe_with_fewer_epochs():
    assert benchmarks.recipe("pacs", "paper-short") == replace(benchmarks.recipe("pacs", "paper"), epochs=5)


def test_the_shipped_records_have_ablations_where_new_ones_would():
    for record in EXPERIMENT.search("benchmark", seed=0, augmentation="plain"):
        expected = benchmarks.benchmark(record.parameters["benchmark"]).extras and has_ablations(record.parameters)
        assert ("0/extras/style_variance" in record.arrays) == expected


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_a_vision_transformer_trains_at_another_size_than_its_own(make_tree, tmp_path, monkeypatch, library):
    if library == "timm":
        backbone, create = "vit_tiny_patch16_224", timm.create_model
        monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **options: create(name, depth=4, **options))
    else:
        backbone = tmp_path / "dino"
        config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=4, num_attention_heads=2, patch_size=16)
        transformers.Dinov2Model(config).save_pretrained(backbone)
        transformers.BitImageProcessor().save_pretrained(backbone)
    profile = f"cpu,backbone={backbone},size=32,epochs=1"
    assert train(make_tree(tmp_path / "images", count=5), *ONE_RUN, profile=profile) == 0
    (record,) = EXPERIMENT.search("benchmark", profile=profile)
    details = record.header["details"]
    assert details["recipe"]["layer"] in details["stages"]
    assert details["recipe"]["learning_rate"] == benchmarks.TRANSFORMER_LEARNING_RATE
    assert (record.arrays["0/test/views/domain_styles"] != record.arrays["0/test/logits"]).any()


def test_mirrored_runs_get_no_unmirrored_seeds(make_tree, tmp_path, monkeypatch, capsys):
    folder, recipe = make_tree(tmp_path / "images"), benchmarks.recipe
    with monkeypatch.context() as earlier:
        earlier.setattr(benchmarks, "recipe", lambda *names: replace(recipe(*names), flip=True))
        assert train(folder, *ONE_RUN) == 0
    assert train(folder, "--seeds", "2") == 1
    assert "flip=true" in capsys.readouterr().err
