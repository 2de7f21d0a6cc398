"""Knowledge distillation: a loss term that pulls a model's outputs towards a teacher's."""

import torch.nn.functional as F
from torch import Tensor

from amsa_lib.datasets.dataset import Batch, EmotionDataset
from amsa_lib.inference.outputs import run_inference
from amsa_lib.models.amsa import AMSA
from amsa_lib.training.engine import LossFunction


def add_distillation(
    loss_function: LossFunction, weight: float, teacher: AMSA, train_set: EmotionDataset, prior_logits: Tensor
) -> LossFunction:
    """Return `loss_function` plus `weight` times the squared distance to the outputs of `teacher`.

    The teacher's logits are shifted so that their mean is `prior_logits`, at which the student starts.
    """
    outputs = run_inference(teacher, EmotionDataset(train_set.annotations, None, teacher.config))
    category_indices = [teacher.categories.index(name) for name in train_set.categories]
    teacher_logits = outputs.logits[:, category_indices]
    target_logits = (teacher_logits - teacher_logits.mean(dim=0) + prior_logits).to(teacher.device)
    target_vad = outputs.vad.to(teacher.device)

    def compute_loss(logits: Tensor, vad: Tensor, batch: Batch) -> Tensor:
        distance = F.mse_loss(logits, target_logits[batch["index"]], reduction="sum")
        if teacher.record.has_vad:
            distance += F.mse_loss(vad, target_vad[batch["index"]], reduction="sum")
        return loss_function(logits, vad, batch) + weight * distance / len(logits)

    return compute_loss
