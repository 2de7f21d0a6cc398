"""Knowledge distillation: train on a teacher model's outputs as well as on the labels."""

import torch
from torch import Tensor
from torch.utils.data import Dataset

from amsa_lib.datasets.dataset import Batch, EmotionDataset
from amsa_lib.datasets.preprocessing import Index
from amsa_lib.inference.outputs import run_inference
from amsa_lib.models.amsa import EmotionModel
from amsa_lib.ops.losses import distillation_loss
from amsa_lib.training.engine import LossFunction


class DistillationDataset(Dataset[Batch]):
    """Adds "teacher_outputs" (K + 3,) to each sample of `dataset`."""

    def __init__(self, dataset: Dataset[Batch], teacher_outputs: Tensor) -> None:
        self.dataset, self.teacher_outputs = dataset, teacher_outputs

    def __len__(self) -> int:
        return len(self.teacher_outputs)

    def __getitem__(self, index: Index) -> Batch:
        return self.dataset[index] | {"teacher_outputs": self.teacher_outputs[index]}


def compute_teacher_outputs(teacher: EmotionModel, dataset: EmotionDataset, prior_logits: Tensor) -> Tensor:
    """Return the teacher's logits and VAD (N, K + 3), with each logit's mean moved to `prior_logits`."""
    logits, vad, _ = run_inference(teacher, EmotionDataset(dataset.annotations, "train", teacher.config))
    logits = logits[:, [teacher.record.categories.index(name) for name in dataset.categories]]
    return torch.cat([logits - logits.mean(dim=0) + prior_logits, vad], dim=1)


def add_distillation_loss(loss_function: LossFunction, weight: float) -> LossFunction:
    def compute_loss(logits: Tensor, vad: Tensor, batch: Batch) -> Tensor:
        distance = distillation_loss(torch.cat([logits, vad], dim=1), batch["teacher_outputs"])
        return loss_function(logits, vad, batch) + weight * distance

    return compute_loss
