"""What the prose of lesson 03 says. This runs in the lesson's kernel, after its last cell."""

# "It is brightest where clip found evidence for Happiness: on the smiling face."
x1, y1, x2, y2 = amsa.look_at(clip_model, image, box).regions["face"]
peak_y, peak_x = np.unravel_index(clip_maps["Happiness"].argmax(), clip_maps["Happiness"].shape)
assert x1 <= peak_x <= x2 and y1 <= peak_y <= y2

# "It is often wrong, from each of three random starts"
assert len(plain_accuracies) == 3 and max(plain_accuracies.values()) < 85, plain_accuracies

# "A new CBAM then changes nothing."
assert torch.equal(CBAM(32).to(device)(features), features)

# "CBAM removes most of the errors, from every seed."
assert 100 - min(cbam_accuracies.values()) < (100 - max(plain_accuracies.values())) / 2, accuracies

# "The fragments fade, and the object stays."
brightness = val_images.mean(dim=1)
object_weight, fragment_weight = (
    (weights[:, 0] * brightness)[mask].sum() / brightness[mask].sum() for mask in (val_masks, ~val_masks)
)
assert object_weight > 1.5 * fragment_weight, (object_weight, fragment_weight)

# "here no position is switched off"
assert len(spatial_maps) == 8 and all(x.min() > 0.25 for x in spatial_maps.values())

# "Lesson 04 shows that CBAM adds nothing measurable on them."
effect = lesson.load_results("effects").loc["CBAM"]
assert effect["low"] < 0 < effect["high"]

# "PyTorch recorded no computation graph"
assert not cbam_models[0](val_images[:1]).requires_grad

# "With CBAM, more of it lies on the object."
assert shares["CBAM"] > shares["no attention"] + 0.04, shares

# "Both networks' maps beat the baselines, and CBAM's usually point at the object."
assert min(hit_rates[name] for name in maps) > max(hit_rates[name] for name in baselines) + 5, hit_rates
assert hit_rates["CBAM"] > 65, hit_rates

# "Deleting what the opening map marked lowers Happiness most."
assert changes["Grad-CAM"] < min(0, changes["center"], changes["random"]), changes

# "Both of clip's beat them clearly. For starter, random cells do nearly as much harm"
low, high = deletion_results["low"], deletion_results["high"]
assert low[["clip: Grad-CAM", "clip: attention-value"]].min() > high[["clip: center", "clip: random"]].max()
assert high["starter: random"] > low["starter: Grad-CAM"]

# "Little is left, so Grad-CAM passes this sanity check"
assert abs(correlation) < 0.3, correlation
