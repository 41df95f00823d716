"""Complete training runs: results, resuming, data selection and the overwrite policy."""

import json
import shutil
from pathlib import Path

import pytest

import edgehub
from edgehub.networks.metadata import read_metadata
from edgehub_fdc.family import FAMILY
from tests.support.networks import SHORT_RECIPE, read_run_tensors

torch = pytest.importorskip("torch")

from edgehub.networks.tensors import read_tensors
from edgehub.training import loop


@pytest.fixture
def skip_export(monkeypatch):
    """Skip the ONNX export, which takes longer than a short run."""
    monkeypatch.setattr(type(FAMILY), "export_onnx", lambda *_: b"")


@pytest.fixture
def run_training(run_cli, custom_dataset, skip_export):
    """A function that trains for six steps and asserts the exit code."""

    def run_command(run_directory, *options, dataset=custom_dataset, overrides="", exit_code=0):
        command = f"fdc train --dataset {dataset} --steps 6 --set {SHORT_RECIPE}{overrides}".split()
        result = run_cli(*command, "-o", run_directory, *options)
        assert result.exit_code == exit_code, result.stderr
        return result

    return run_command


def read_run_metadata(run_directory):
    return read_metadata(Path(run_directory, "model.safetensors"), "fdc")


def read_bundled_tensor(key):
    return read_tensors(FAMILY.find_weights("fdc-tiny").source)[0][key].float()


@pytest.mark.slow
def test_trained_network_is_accurate_and_runs_without_torch(run_cli, run_python, save_image, rgb_image):
    command = ["fdc", "train", "--dataset", "shapes", "-o", "run"]
    result = run_cli(*command, "--steps", 150, "--set", "crop=48,checks=1,warmup=10")
    assert result.exit_code == 0
    assert result.stdout == "fdc:weights=run\n"
    assert "held-out ODS" in result.stderr
    expected_names = {"history.json", "loss.png", "model.onnx", "model.safetensors", "samples.png"}
    assert {path.name for path in Path("run").glob("[!.]*")} == expected_names
    assert edgehub.bench("fdc:weights=run", "shapes", limit=8).results[0].ods > 0.75
    save_image("a.png", rgb_image)
    program = "import sys, edgehub; edgehub.detect('a.png', 'fdc:weights=run'); print('torch' in sys.modules)"
    assert run_python("-c", program).strip() == b"False"
    result = run_cli(*command)
    assert result.exit_code == 2
    assert "contains a finished run" in result.stderr


def test_interrupted_run_resumes_to_same_weights(run_training, monkeypatch):
    run_training("uninterrupted")
    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    run_step = loop.TrainingLoop._run_step

    def fail_after_three_steps(self, batch):
        if self.history.step_count == 3:
            raise RuntimeError("interrupted")
        run_step(self, batch)

    with monkeypatch.context() as patch:
        patch.setattr(loop.TrainingLoop, "_run_step", fail_after_three_steps)
        run_training("resumed", exit_code=1)
    result = run_training("resumed", "--network", "width=base", exit_code=2)
    assert "another unfinished run (width was tiny)" in result.stderr
    assert "resuming at step 3" in run_training("resumed").stderr
    torch.testing.assert_close(read_run_tensors("resumed"), read_run_tensors("uninterrupted"), rtol=0, atol=0)


def test_nan_stops_run_and_keeps_finite_checkpoint(run_training, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    assert "NaN" in run_training("run", overrides=",rate=1e30", exit_code=1).stderr
    assert not Path("run/model.safetensors").exists()
    assert {bool(tensor.isfinite().all()) for tensor in read_run_tensors("run", "checkpoint").values()} == {
        True
    }


def test_training_never_reads_test_split(run_training, custom_dataset):
    for name in ("images", "gt"):
        shutil.copytree(f"{custom_dataset}/{name}", f"split/train/{name}")
        Path(f"split/test/{name}").mkdir(parents=True)
        Path(f"split/test/{name}/unreadable.png").touch()
    run_training("run", dataset="split")
    distillation = "distilled", "--teacher", "sobel", "--photos"
    result = run_training(*distillation, "split/test/images", dataset="split", exit_code=1)
    assert "contains no images besides the dataset's" in result.stderr
    shutil.copy(f"{custom_dataset}/images/0.png", "split/extra.png")
    run_training(*distillation, "split", dataset="split")
    assert (
        read_run_metadata("distilled").recipe["data"].startswith("4 images")
    )  # 3 for training, and extra.png
    for split in ("test", "all"):
        result = run_training("other", "--split", split, dataset="split", exit_code=2)
        assert "never reads a test split" in result.stderr


def test_fine_tuning_starts_from_weights_and_inherits_trained_on(run_training):
    run_training("run", "--from", "fdc-tiny", overrides=",rate=0")
    assert torch.equal(read_run_tensors("run")["stem.0.0.weight"], read_bundled_tensor("stem.0.0.weight"))
    assert "biped:train" in read_run_metadata("run").trained_on
    result = run_training("wider", "--from", "fdc-tiny", "--network", "width=base", exit_code=1)
    assert "do not match" in result.stderr


@pytest.mark.parametrize("is_frozen", [True, False])
def test_frozen_norms_keeps_batch_norm_statistics(run_training, is_frozen):
    run_training("run", "--from", "fdc-tiny", overrides=f",frozen_norms={is_frozen}")
    key = "stem.0.1.running_mean"
    assert torch.equal(read_run_tensors("run")[key], read_bundled_tensor(key)) == is_frozen


def test_teacher_labels_photos(run_cli, custom_dataset, skip_export):
    command = f"fdc train --teacher fdc-tiny --photos {custom_dataset}/images --steps 3 -o run".split()
    assert run_cli(*command, "--set", SHORT_RECIPE).exit_code == 0
    assert read_run_metadata("run").trained_on == ("photos in images", "biped:train")
    assert read_run_metadata("run").recipe["positive_weight"] == 1


def test_generated_scenes_need_no_dataset(skip_export):
    edgehub.train("fdc", "run", recipe="fdc-open", steps=2, batch=2, crop=48, scenes=3, held_out=2, checks=1)
    assert read_run_metadata("run").trained_on == ("generated scenes",)


@pytest.mark.slow
def test_torchrun_trains_with_two_processes(run_python, custom_dataset):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--rdzv-backend", "c10d"]
    launcher += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    command = f"-m edgehub fdc train --dataset {custom_dataset} --steps 4 --set {SHORT_RECIPE} -o run".split()
    assert run_python(*launcher, *command) == b"fdc:weights=run\n"
    assert len(json.loads(Path("run/history.json").read_text())["losses"]) == 4


def test_run_does_not_overwrite_unrelated_files(run_training):
    Path("project/teacher-labels").mkdir(parents=True)
    for name in ("teacher-labels/user.png", "loss.png"):
        Path("project", name).write_text("user data")
    assert "loss.png exists" in run_training("project", exit_code=2).stderr
    assert Path("project/loss.png").read_text() == "user data"
    run_training("project", "--force", "--teacher", "sobel")
    assert Path("project/teacher-labels/user.png").read_text() == "user data"
