"""The jobs of the benchmark, as a user of other libraries would do them."""

from pathlib import Path

import numpy as np

from ocdlib.records.recipes import Recipe


def sklearn_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """With the estimator inside ``CalibratedClassifierCV(method="temperature")``, so without its overhead."""
    from sklearn.calibration import _TemperatureScaling

    return float(1 / _TemperatureScaling().fit(logits, labels).beta_)


def probmetrics_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    import torch
    from probmetrics.calibrators import get_calibrator
    from probmetrics.distributions import CategoricalLogits

    calibrator = get_calibrator("temp-scaling")
    calibrator.fit_torch(CategoricalLogits(torch.from_numpy(logits)), torch.from_numpy(labels))
    return float(1 / calibrator.invtemp_)


def torchmetrics_ece(labels: np.ndarray, proba: np.ndarray) -> float:
    import torch
    from torchmetrics.functional.classification import multiclass_calibration_error

    return float(multiclass_calibration_error(torch.from_numpy(proba), torch.from_numpy(labels), proba.shape[1], 10))


def plain_training(folder: Path, recipe: Recipe) -> None:
    """One epoch in float32 from an ``ImageFolder``, which decodes each file as it goes."""
    import timm
    import torch
    from torchvision import datasets, transforms

    steps = [transforms.Resize(recipe.size), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    normalise = transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    images = datasets.ImageFolder(folder, transforms.Compose([*steps, normalise]))
    model = timm.create_model(recipe.backbone, pretrained=True, num_classes=len(images.classes)).train()
    for name in recipe.frozen:
        model.get_submodule(name).requires_grad_(False)
    optimizer = torch.optim.AdamW(model.parameters(), recipe.learning_rate)
    for pixels, labels in torch.utils.data.DataLoader(images, recipe.batch_size, shuffle=True, drop_last=True):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(pixels), labels).backward()
        optimizer.step()
