"""Figures that papers report, for the runs whose protocol and starting weights match theirs."""

from typing import Any, NamedTuple

from fscil_jax.report import starts


class PaperRow(NamedTuple):
    """Accuracies in per cent. Some papers give the average alone."""

    name: str
    average: float
    sessions: tuple[float, ...] = ()


# By data set, and the pretrained network if there is one.
_ROWS = {
    ("cifar100", None): (
        PaperRow(
            "BiAG, ResNet-18",
            68.93,
            (84.00, 78.97, 74.73, 70.75, 67.36, 64.21, 62.21, 60.20, 57.95),
        ),
        PaperRow(
            "TLCE, two ResNet-12",
            63.50,
            (77.82, 73.00, 69.11, 65.17, 62.29, 59.48, 56.96, 54.97, 52.71),
        ),
    ),
    ("mini_imagenet", None): (
        PaperRow(
            "BiAG, ResNet-12",
            70.05,
            (84.78, 80.14, 75.43, 71.48, 68.76, 65.81, 62.99, 61.20, 59.83),
        ),
        PaperRow(
            "TLCE, two ResNet-12",
            62.73,
            (77.05, 71.72, 67.51, 64.40, 61.55, 58.76, 56.27, 54.35, 53.00),
        ),
    ),
    ("cub200", "resnet18_imagenet"): (
        PaperRow(
            "BiAG, ResNet-18",
            70.71,
            (82.97, 79.75, 76.56, 71.88, 70.72, 68.30, 68.55, 66.49, 64.63, 64.25, 63.72),
        ),
    ),
    ("cifar100", "clip_b16"): (PaperRow("BiAG, a CLIP image encoder", 84.92),),
    ("mini_imagenet", "clip_b16"): (PaperRow("BiAG, a CLIP image encoder", 86.43),),
}
_THROUGH_TFDS = {"cifar100": "cifar100", "caltech_birds2011": "cub200"}


def matching(results: dict[str, Any]) -> tuple[PaperRow, ...]:
    """Returns the rows that a run can be compared with."""
    data, encoders = results["split"]["data"], results["encoders"].values()
    if data.startswith("tfds:"):
        data = _THROUGH_TFDS.get(data.split(":")[1])
    if not results["split"]["standard"] or results["split"].get("base_shots"):
        return ()
    # No paper here starts from a saved model or a file of features, or mixes pretrained networks.
    if {starts.SAVED, starts.FILE} & set(map(starts.of_encoder, encoders)):
        return ()
    pretrained = [*{e["network"] for e in encoders if starts.of_encoder(e) == starts.PRETRAINED}]
    return () if pretrained[1:] else _ROWS.get((data, pretrained[0] if pretrained else None), ())
