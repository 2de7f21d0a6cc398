"""What the prose of lesson 04 says. This runs in the lesson's kernel, after its last cell."""

from amsa_lib.course.lesson_04 import compute_gradient_shares

is_practice = "practice" in data_name

# "Nine answers in ten are an easy 'no'."
assert 0.85 < 1 - train_set.labels.mean() < 0.95

# "The face has an EfficientNet. The body and the scene each have a ResNet-18, and the scene's contains CBAM"
assert config.face_backbone.startswith("efficientnet")
assert config.body_backbone.startswith("resnet18") and config.context_backbone.startswith("resnet18")
cbam_blocks = [module for module in model.encoders["context"].modules() if type(module).__name__ == "CBAM"]
assert len(cbam_blocks) == 8

# "On a CPU ... only CBAM and the head learn. On a GPU we ... fine-tune the encoders"
if device.type == "cpu":
    assert set(encoder_parameters) == set(nn.ModuleList(cbam_blocks).parameters())
else:
    assert set(encoder_parameters) == set(model.encoders.parameters())

# "A missing face's crop is all zeros, and the mask has_face tells the model to ignore it."
faceless_batch = train_set[faceless_indices[:4]]
faceless_batch = {key: tensor.to(device) for key, tensor in faceless_batch.items()}
assert not faceless_batch["face"].any()
other_inputs = [faceless_batch[key] for key in ["body", "context", "has_face"]]
faceless_outputs = model.eval()(faceless_batch["face"], *other_inputs)
torch.testing.assert_close(model(faceless_batch["face"] + 200, *other_inputs), faceless_outputs)

# "One standardizes the features to mean 0 and variance 1"
standardized_features = standardizers["body"](train_features["body"].to(device))
assert standardized_features.mean(dim=0).abs().max() < 0.01
assert abs(standardized_features.std(dim=0).median() - 1) < 0.01

# "For a very wrong answer p_t rounds to zero, and its logarithm is infinite."
assert extreme_logits.sigmoid().log()[-1].isinf()

# "the easy negatives supply about a fifth of the gradient. Either slider can pass that share to the
# positives. But α shrinks the easy and the hard negatives alike ... the easy negatives vanish first."
plain_shares = compute_gradient_shares(constant_logits, train_set.labels, alpha=0.5, gamma=0)
alpha_shares = compute_gradient_shares(constant_logits, train_set.labels, alpha=0.95, gamma=0)
gamma_shares = compute_gradient_shares(constant_logits, train_set.labels, alpha=0.5, gamma=2)
assert 15 < plain_shares["easy negatives"] < 25, plain_shares
for shares in (alpha_shares, gamma_shares):
    assert shares["easy negatives"] < 5, shares
    assert shares["hard positives"] > plain_shares["hard positives"] + 20, shares
plain_ratio = plain_shares["hard negatives"] / plain_shares["easy negatives"]
assert np.isclose(alpha_shares["hard negatives"] / alpha_shares["easy negatives"], plain_ratio, rtol=1e-3)
assert gamma_shares["hard negatives"] / gamma_shares["easy negatives"] > 5 * plain_ratio

# "a single NaN would spread to every weight, so the mean must skip them."
assert F.mse_loss(vad, target_vad).isnan()
torch.testing.assert_close(compute_vad_loss(vad, target_vad), losses.masked_mse_loss(vad, target_vad))
unrated_batch = faceless_batch | {"vad": torch.full_like(faceless_batch["vad"], torch.nan)}
model.zero_grad()
compute_loss(*faceless_outputs, unrated_batch, focal_loss).backward()
assert all(parameter.grad.isfinite().all() for parameter in encoder_parameters + head_parameters)

# "at the end it restores the best epoch's weights"
best_maps = curves.groupby(["loss", "seed"])["validation mAP"].max()
assert np.isclose(head_map, best_maps["focal loss", 0])

# "we start the last layer's bias at the best answer that ignores the image"
for name, (criterion, prior_logits) in criteria.items():
    prior_logits = prior_logits.to(device, copy=True).requires_grad_()
    soft_labels = label_rates.to(device)
    positive_loss = criterion(prior_logits, torch.ones_like(soft_labels))
    negative_loss = criterion(prior_logits, torch.zeros_like(soft_labels))
    (soft_labels * positive_loss + (1 - soft_labels) * negative_loss).sum().backward()
    assert prior_logits.grad.abs().max() < 0.005, name

# "All three beat random scores."
assert best_maps.min() > random_map + (20 if is_practice else 3), best_maps

# "On the practice set focal loss learns soonest, though all three are still climbing.
# On our partial copy of EMOTIC, their best epochs lie within two points."
mean_curves = curves.pivot_table("validation mAP", index="epoch", columns="loss")
if is_practice:
    early_maps = mean_curves.loc[2:5].mean()
    assert early_maps["focal loss"] > early_maps.drop("focal loss").max() + 2, early_maps
    assert (mean_curves.loc[8] > mean_curves.loc[5]).all(), mean_curves
elif "partial" in data_name:
    assert np.ptp(best_maps.groupby("loss").mean()) < 2, best_maps

# "The gradient flows through your fusion into CBAM". Its spatial weights start at zero.
saved_blocks = [module for module in saved_model.modules() if type(module).__name__ == "CBAM"]
assert all(block.spatial_attention.conv.weight.any() for block in saved_blocks) and len(saved_blocks) == 8

# "On a CPU, so short a run moves the score little, up or down."
if device.type == "cpu":
    assert abs(history["validation mAP"].max() - head_map) < 3, (history, head_map)

# "twelve recorded epochs of the paper preset, which fine-tunes everything ... even with augmentation"
paper_config = amsa.Config.preset("paper")
assert len(paper_history) == 12 and paper_config.finetune and paper_config.augment

# "The training loss falls while the validation loss rises."
assert paper_history["val_loss"].is_monotonic_increasing and paper_history["loss"].is_monotonic_decreasing

# "Your module is AMSA", and amsa.load opens it.
assert type(saved_model) is amsa.AMSA
torch.testing.assert_close(saved_model(*inputs), model(*inputs), atol=1e-3, rtol=1e-3)

# "The whole interval lies above random scores"
assert test_map.low > test_map.baseline + (15 if is_practice else 0), test_map
