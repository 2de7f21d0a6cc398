"""What the prose of lesson 06 says that the reader will see. It runs in the lesson's kernel."""

from amsa_lib.models.clip import compute_text_weights
from amsa_lib.ops import ridge

is_practice = "practice" in data_name

# "These have a norm of 1"
assert torch.allclose(train_embeddings.norm(dim=1), torch.ones(len(train_set)), atol=0.01)

# "Below is one person, followed by the seven with the most similar body crops"
assert nearest[0] == 0

# "Even the best matches are far below 1, and close to each other"
query_embedding = encode_text(config.body_backbone, ["a person cheering with raised arms"])[0]
best_matches = (train_embeddings @ query_embedding).topk(8).values
assert best_matches[0] < 0.4 and best_matches[0] - best_matches[-1] < 0.08

# "Each category has five prompts"
assert prompt_embeddings.shape == (26, 5, 512)

# "They are nearly the same vector"
assert happiness @ sadness > 0.85

# "That is above chance, with no label and no training"
assert compute_map(val_set, zero_shot_scores) > random_map + 1

# "With almost no penalty the probe ranks its training people perfectly, and does far worse on validation"
assert probe_maps[0.01][0] > 99.5 and probe_maps[0.01][1] < 60

# "Each category has more weights than we have people"
assert len(probe_weights) > len(train_set)

# "A larger penalty lowers the training score"
assert probe_maps[config.ridge_penalty][0] < probe_maps[0.01][0] - 3

# "All three are above chance"
assert all(
    compute_map(val_set, val_features @ x) > random_map + 1 for x in (text_weights, probe_weights, weights)
)

# "In EMOTIC, Sadness and Pain come first. In the practice set these correlations are near zero"
most_correlated = correlation["Suffering"].drop("Suffering").nlargest(2)
assert most_correlated.max() < 0.2 if is_practice else set(most_correlated.index) == {"Sadness", "Pain"}

# "That is the `clip` preset, for one branch"
assert torch.allclose(text_weights, compute_text_weights(config.body_backbone, model.categories).T, atol=1e-4)
assert torch.allclose(
    probe_weights, ridge.solve_ridge(train_features, train_set.labels, config.ridge_penalty), atol=1e-4
)
assert torch.allclose(
    final_weights,
    ridge.add_correlated_weights(weights, off_diagonal, train_set.labels.sum(dim=0), config.neighbour_prior),
    atol=1e-4,
)

*_, imagenet_gain, probe_gain, zero_shot_gain, blend_gain, clip_gain = gains
# "The embeddings are the largest step ... CLIP nearly doubles the gain"
assert gains.diff().idxmax() == "linear probe on CLIP" and 1.8 < probe_gain / imagenet_gain < 2
# "Zero-shot does as well as the probe", and "The blend beats both of its parts"
assert probe_gain <= zero_shot_gain < blend_gain
# "Correlations add about as much again as the blend did"
assert 0.7 < (clip_gain - blend_gain) / (blend_gain - zero_shot_gain) < 1.4

# "The order holds on test, and every CLIP row has an interval above zero"
assert gains.is_monotonic_increasing and test_results["map"].is_monotonic_increasing
clip_rows = test_results.loc["linear probe on CLIP":]
assert (clip_rows["low"] > 0).all()

# "The last steps are small beside those intervals"
assert clip_rows["map"].diff().max() < (clip_rows["high"] - clip_rows["difference"]).min()
