"""What the prose of lesson 03 says. This runs in the lesson's kernel, after its last cell."""

# "It is brightest where clip found evidence for Happiness: on the smiling face."
x1, y1, x2, y2 = amsa.look_at(clip_model, image, box).regions["face"]
peak_y, peak_x = np.unravel_index(happiness_map.argmax(), happiness_map.shape)
assert x1 <= peak_x <= x2 and y1 <= peak_y <= y2

# "It is often wrong, from each of three random starts"
plain_accuracies, cbam_accuracies, depthwise_accuracies, ordinary_accuracies = accuracies.to_numpy().T
assert len(plain_accuracies) == 3 and plain_accuracies.max() < 85, accuracies

# "a depthwise one, which [...] has about as many parameters as CBAM"
cbam_size, depthwise_size = [
    nn.utils.parameters_to_vector(blocks[name](32).parameters()).numel() for name in ["CBAM", "depthwise 3×3"]
]
assert cbam_size < depthwise_size < 1.4 * cbam_size

# "A new CBAM then changes nothing."
assert torch.equal(CBAM(32).to(device)(features), features)

# "CBAM removes most of the errors, from every seed."
assert 100 - cbam_accuracies.min() < (100 - plain_accuracies.max()) / 2, accuracies

# "But both convolutions do as well or better"
assert min(depthwise_accuracies.mean(), ordinary_accuracies.mean()) >= cbam_accuracies.mean(), accuracies

# "Fragments fade, while much of each object stays."
brightness = val_images.mean(dim=1)
object_weight, fragment_weight = (
    (weights[:, 0] * brightness)[mask].sum() / brightness[mask].sum() for mask in (val_masks, ~val_masks)
)
assert object_weight > 1.5 * fragment_weight, (object_weight, fragment_weight)

# "real people, with and without a detected face"
has_face = [person.inputs["has_face"].item() for person in people]
assert has_face[:3] == [True] * 3 and len(has_face) > 3 and not any(has_face[3:]), has_face

for person in people:
    # "here no position is switched off"
    attention = amsa.cbam_gates(starter, person.image)
    assert len(attention) == 8 and all(block.spatial.min() > 0.25 for block in attention.values())

    # "The last block usually favours the middle over the border."
    last_weights = attention["layer4.1"].spatial
    assert last_weights[1:-1, 1:-1].mean() > last_weights.mean() + 0.01, last_weights

# "Without a face, that branch gets a black crop and supplies no evidence"
for person in people[3:]:
    assert not person.inputs["face"].any() and not compute_raw_cams(starter, person.inputs, "face").any()

# "In our recorded ablation on a partial copy of EMOTIC, CBAM adds nothing measurable."
effect = lesson.load_results("effects").loc["CBAM"]
assert effect["low"] < 0 < effect["high"]

# "PyTorch recorded no computation graph"
assert not cbam_model(val_images[:1]).requires_grad

# "With CBAM, more of it lies on the object."
shares = {name: heat_maps[:, 0][val_masks].sum() / heat_maps.sum() for name, heat_maps in maps.items()}
assert shares["CBAM"] > shares["no attention"] + 0.04, shares

# "Both networks' maps beat the baselines, and CBAM's usually point at the object."
assert min(hit_rates[name] for name in maps) > max(hit_rates[name] for name in baselines) + 5, hit_rates
assert hit_rates["CBAM"] > 65, hit_rates

# "another image's map, which deletes a similar shape"
assert people[0].image.tobytes() != people[1].image.tobytes()
for name, scene in scenes.items():
    deleted_share = (scene == 128).all(dim=1).float().mean().item()
    assert 0.19 < deleted_share < 0.22, name

# "Random cells hardly harm clip, but they harm starter nearly as much as Grad-CAM's do."
assert falls["clip: random"] < falls[["clip: Grad-CAM", "clip: attention-value"]].min() / 3
assert 0.8 < falls["starter: random"] / falls["starter: Grad-CAM"] < 1

# "Against random cells, the interval includes zero."
random_difference = differences.loc["starter: Grad-CAM minus random"]
assert random_difference["low"] < 0 < random_difference["high"]

# "starter's Grad-CAM clearly beats the center and another image's map"
for control in ["center", "another image's map"]:
    assert differences["low"][f"starter: Grad-CAM minus {control}"] > 0.05

# "Little is left, so Grad-CAM passes this sanity check"
assert abs(correlation) < 0.3, correlation
