"""What the prose of lesson 06 says that the reader will see. It runs in the lesson's kernel."""

from amsa_lib.models.clip import compute_text_weights

# "These have a norm of 1"
assert np.allclose(embeddings.norm(dim=1).cpu(), 1, atol=0.01)

# "It finds the tears ... Even the best matches are far below 1"
best_matches = (embeddings.cpu() @ encode_text(config.body_backbone, ["a person crying"])[0]).topk(8)
assert true_labels[best_matches.indices, categories.index("Sadness")].all() and best_matches.values[0] < 0.4

# "Each category has five prompts", and "Two opposite categories get nearly the same vector"
assert prompt_embeddings.shape == (7, 5, 512) and happiness @ sadness > 0.85

# "six categories are far above chance ... Disconnection lags far behind"
other_ap = [ap for name, ap in zero_shot_ap.items() if name != "Disconnection"]
assert min(other_ap) > max(85, 2 * random_map) and zero_shot_ap["Disconnection"] < 70
assert not any("glasses" in prompt for prompt in prompts["Disconnection"])

# "With almost no penalty, the probe ranks its training people perfectly, and does worst on validation"
train_maps, val_maps = probe_maps["training mAP"], probe_maps["validation mAP"]
assert (train_maps.loc[0.001] > 99.5).all() and (val_maps.idxmin() == 0.001).all()

# "A penalty of 1 lowers the training score, and raises the validation score on every seed"
assert (train_maps.loc[1] < train_maps.loc[0.001] - 1).all()
assert (val_maps.loc[1] > val_maps.loc[0.001] + 5).all()

# "A much larger one ... and the score falls again"
assert val_maps.loc[100].mean() < val_maps.loc[1].mean() - 2

# "The blend takes Disconnection from the labels, and the expressions mostly from the prompts"
assert mean_ap["blend"]["Disconnection"] > mean_ap["zero-shot"]["Disconnection"] + 20
assert (mean_ap["blend"] - mean_ap["linear probe"])[categories[3:]].mean() > 5
assert np.mean([data[1][:, 3:].sum(dim=0).tolist() for data in datasets]) < 10  # n < prior, so t < 0.5

# "beats both of its parts on every seed"
for table in tables:
    assert table["blend"].mean() > table[["zero-shot", "linear probe"]].mean().max() + 2

# The three seeds are typical: over 20 others, each mean gain exceeds 1.5 standard deviations of one seed's.
gains = []
for data in map(simulate_dataset, range(3, 23)):
    zero_shot_map, probe_map, blend_map = compare_classifiers(*data).mean()
    overfitted_map = compare_classifiers(*data, penalty=0.001)["linear probe"].mean()
    gains.append([probe_map - overfitted_map, blend_map - zero_shot_map, blend_map - probe_map])
assert (np.mean(gains, axis=0) > 1.5 * np.std(gains, axis=0)).all()

# "The `clip` preset does the same"
assert np.allclose(text_weights.cpu(), compute_text_weights(config.body_backbone, categories).T, atol=1e-4)

# "The embeddings are the largest step. Every CLIP row has an interval above zero"
test_maps, clip_rows = test_results["map"], test_results.loc["linear probe on CLIP":]
assert test_maps.diff().idxmax() == "linear probe on CLIP" and (clip_rows["low"] > 0).all()

# "Zero-shot is level with the probe", and "The blend is ahead of both, but by little beside those intervals"
parts, margin = (
    test_maps[["zero-shot", "linear probe on CLIP"]],
    (clip_rows["high"] - clip_rows["difference"]).min(),
)
assert parts.max() - parts.min() < margin and 0 < test_maps["blend"] - parts.max() < margin
