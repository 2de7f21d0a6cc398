"""The claims of lesson 01. This runs in its kernel, after the last cell."""

# "Sadness and Anger are both unpleasant. What separates them?", "Mostly arousal: Anger is the more agitated."
category_vad = statistics.mean_vad
assert category_vad["valence"][["Sadness", "Anger"]].max() < 5
assert (category_vad.loc["Anger"] - category_vad.loc["Sadness"]).idxmax() == "arousal"

# "Fear and Anger lie at nearly the same point, and the people of one category differ widely"
assert (category_vad.loc["Anger"] - category_vad.loc["Fear"]).abs().max() < 0.7
rating_groups = ratings.groupby(["category", "dimension"])["rating"]
assert np.allclose(rating_groups.mean().unstack().loc[category_vad.index, category_vad.columns], category_vad)
assert rating_groups.std().min() > 0.9

# "The loader added the batch dimension."
assert batch["body"].shape == batch["context"].shape == (8, 3, 64, 64) and batch["labels"].shape == (8, 26)

# "A few categories take most of the labels, and a long tail [...] holds Fear, Pain and Anger"
assert counts.nlargest(5).sum() > counts.sum() / 2
assert statistics.rates[["Fear", "Pain", "Anger"]].max() < 0.03

# "A model is right in more than eight answers out of ten."
assert accuracy.mean() > 0.8

# "Suffering goes with Pain and Sadness, Annoyance with Anger and Disapproval, and Happiness with Pleasure."
assert np.allclose(np.diag(correlation), 1) and np.allclose(correlation, correlation.T)
partners = {
    "Suffering": {"Pain", "Sadness"},
    "Annoyance": {"Anger", "Disapproval"},
    "Happiness": {"Pleasure"},
}
for name, expected in partners.items():
    strongest = correlation[name].drop(name).nlargest(len(expected))
    assert set(strongest.index) == expected and strongest.min() > 0.2, strongest

# "An open book and raised arms each occur once in a hundred people. Can you spot one?"
for samples in (planted_train, planted_val):
    assert sum(sample["labels"] for sample in samples).tolist() == [320, 8, 8]
assert any(sample["labels"][1:].any() for sample in planted_train[:128])

# "The L-BFGS optimizer runs until it converges": the objective's gradient is a tiny share of its initial one.
for split_features, split_labels in [(features, labels), (own_features, own_labels)]:
    inputs = split_features["train"]
    targets = split_labels["train"]
    layer = fit_classifier(inputs, targets)
    gradient = (layer(inputs).sigmoid() - targets).T @ inputs + layer.weight
    initial_gradient = (0.5 - targets).T @ inputs
    assert gradient.norm() < 1e-3 * initial_gradient.norm()

# "Our plain model scores as scikit-learn's default does."
assert ((plain_logits > 0) != (reference_logits > 0)).sum() <= 1
assert plain_results["rare F1"]["plain"] > plain_results["rare F1"]["scikit-learn"] - 1, plain_results

# "It finds most books and raised arms, but misses some, and accuracy hardly shows that."
plain_scores = results.loc["plain"]
assert 50 < plain_scores["rare recall"] < 90 and plain_scores["accuracy"] > 98, plain_scores

# "Both remedies find a few more of the rare positives."
remedy_scores = results.loc[["resampled", "reweighted"]]
extra_counts = (remedy_scores["rare recall"] - plain_scores["rare recall"]) * rare_count / 100
assert len(extra_counts) == 4 and extra_counts.round().between(2, 5).all(), extra_counts

# "A lower threshold finds them too, with some false alarms."
assert results["rare recall"]["lower threshold"] >= remedy_scores["rare recall"].max(), results
assert 50 < results["rare precision"]["lower threshold"] < 100, results

# "the plain model already ranked the rare positives first"
assert plain_scores["rare mAP"] > 99, plain_scores

# "Every trained model now misses most of the rare positives"
trained_scores = own_results.drop("always yes")
assert trained_scores["rare recall"].max() < 50, own_results

# "neither remedy finds as many as the lower threshold"
own_remedy_scores = own_results.loc[["resampled", "reweighted"]]
assert own_remedy_scores["rare recall"].max() < own_results["rare recall"]["lower threshold"], own_results

# "The ranking stays poor", "They add no information"
assert trained_scores["rare mAP"].max() < own_results["rare mAP"]["always yes"] + 10, own_results
assert own_remedy_scores["rare mAP"].mean() < own_results["rare mAP"]["plain"] + 1, own_results

# "If the workers agreed, five would give no more labels than one."
assert splits["labels_per_person"]["val"] > 2 * splits["labels_per_person"]["train"]

# "the same useless model scores higher on validation than on test"
assert statistics.chance_map["val"] > statistics.chance_map["test"]

# "over a quarter of validation"
assert splits["also_in_train"]["val"] > splits["people"]["val"] / 4
