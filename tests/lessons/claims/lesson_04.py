"""What the prose of lesson 04 says. This runs in the lesson's kernel, after its last cell."""

import copy

from amsa_lib.course.lesson import load_results
from amsa_lib.course.training import compute_gradient_shares

is_practice = data_name == "the practice set"

# "Nine answers in ten are an easy 'no'."
assert 0.85 < 1 - train_set.labels.mean() < 0.95

# "Some people show no face. Their face crop is all zeros"
faceless_indices = (~train_set.has_face).nonzero()[:, 0].tolist()
assert faceless_indices and not train_set[faceless_indices]["face"].any()

# "For a very wrong answer p_t rounds to zero, and its logarithm is infinite."
assert logits.sigmoid().log()[-1].isinf()

# "the easy negatives supply more than a fifth of the gradient.
# Raise γ, and that share goes to the hard positives."
prior_logits = rates.logit().expand_as(train_set.labels)
before, after = (compute_gradient_shares(prior_logits, train_set.labels, 0.5, gamma) for gamma in (0, 2))
assert before["easy negatives"] > 20 and after["easy negatives"] < 5, (before, after)
assert after["hard positives"] > before["hard positives"] + 20

# "The training loss falls steadily. The validation loss reaches its minimum early, and then rises."
frozen, augmented, finetuned = histories.values()
assert (frozen["loss"].diff(2).dropna() < 0).all()
assert frozen["val_loss"].argmin() < 6 and frozen["val_loss"].iloc[-1] > 1.2 * frozen["val_loss"].min()

# "It is wide on the practice set, and narrow with so few real photos."
gain = (frozen["val_map"] - frozen["val_random_map"]).max()
assert gain > 12 if is_practice else gain < 8, gain

# "With augmentation the training loss ends higher and the validation loss ends lower"
assert augmented["loss"].iloc[-1] > frozen["loss"].iloc[-1]
assert augmented["val_loss"].iloc[-1] < frozen["val_loss"].iloc[-1]

# "Fine-tuning lowers both losses on the practice set ... With so few real photos it changes little."
ratios = finetuned[["loss", "val_loss"]].mean() / augmented[["loss", "val_loss"]].mean()
assert (ratios < 1).all() if is_practice else ratios.between(0.8, 1.2).all(), ratios

# "The three intervals overlap."
assert max(x["low"] for x in summaries.values()) < min(x["high"] for x in summaries.values())

# "Fine-tune again with `encoder_learning_rate=1e-3`, and the mAP collapses to about chance."
collapsed = fit_model(build_model(finetune=True), augmented_set, 1e-3, epoch_count=3).iloc[-1]
assert abs(collapsed["val_map"] - collapsed["val_random_map"]) < 5, collapsed

# "The same call again resumes from the checkpoint."
assert [row["epoch"] for row in model.record.history] == list(range(1, config.epochs + 1))

# "Disconnection falls without the face, Confidence without the body, and Peace without the context."
if is_practice:

    def compute_ap(weights):
        variant = copy.deepcopy(model)
        variant.head.weights_with_face = weights
        return amsa.evaluate(variant, sample, "val").subset(val_set.has_face.numpy()).categories["ap"]

    trained_ap = compute_ap(config.weights_with_face)
    cases = {"Disconnection": (0, 0.2, 0.3), "Confidence": (0.5, 0, 0.3), "Peace": (0.5, 0.2, 0)}
    for category, weights in cases.items():
        assert compute_ap(weights)[category] < trained_ap[category] - 20, category

# "Every interval crosses zero. The search did find weights that looked better on validation ...
# Less than half of that lead survived on test."
for data_key in ("partial_emotic", "practice"):
    fusion = load_results("fusion", data_key)
    assert (fusion["low"] <= 0).all() and (fusion["high"] >= 0).all()
    lead = fusion.loc["searched"] - fusion.loc["eq. 14"]
    assert max(lead["map"], 0) < lead["val_map"] / 2

# "On the practice set CBAM and focal loss both help ... The face branch's effect is within the noise."
effects = load_results("effects", "practice")
assert (effects.loc[["CBAM", "focal"], "low"] > 0).all()
assert effects.loc["face", "low"] < 0 < effects.loc["face", "high"]

# "On the real photos ... Each effect leans below zero, but every interval also holds a gain."
effects = load_results("effects", "partial_emotic")
assert (effects["difference"] < 0).all() and (effects["high"] > 0).all()

# "fine-tunes all three branches with augmentation"; "On an NVIDIA GPU the next cell trains it"
assert paper_config.finetune and paper_config.augment and paper_config.cbam and len(paper_config.sizes) == 3
assert ("paper_model" in globals()) == torch.cuda.is_available()

# "the validation loss rises in every epoch, and validation mAP peaks in the third"
assert paper_history["val_loss"].is_monotonic_increasing
assert paper_history.set_index("epoch")["val_map"].idxmax() == 3

# "On test it is no better than the `frozen` preset."
assert load_results("paper_summary")["score"]["mAP"] <= load_results("models")["map"]["frozen"]
