"""The claims of lesson 01. This runs in its kernel, after the last cell."""

# "Both are unpleasant, so which dimension separates them most?"
category_vad = statistics.mean_vad
assert category_vad["valence"][["Sadness", "Anger"]].max() < 5
assert (category_vad.loc["Anger"] - category_vad.loc["Sadness"]).abs().idxmax() == "arousal"

# "can put different emotions, such as fear and anger, at nearly the same point"
assert (category_vad.loc["Anger"] - category_vad.loc["Fear"]).abs().max() < 0.7

# "The loader added the batch dimension."
assert batch["body"].shape == batch["context"].shape == (8, 3, 96, 96) and batch["labels"].shape == (8, 26)

# "A few categories take most of the labels, and a long tail [...] holds Fear, Pain and Anger"
assert counts.nlargest(5).sum() > counts.sum() / 2
assert statistics.rates[["Fear", "Pain", "Anger"]].max() < 0.03

# "They crowd around their means"
rating_counts = statistics.vad.loc["everyone"]
assert (rating_counts[[4, 5, 6, 7, 8]].sum(axis=1) > 0.7 * rating_counts.sum(axis=1)).all()

# "A model is right in more than eight answers out of ten."
assert accuracy.mean() > 0.8

# "The plain model is more accurate than either baseline, yet it misses most positives of the rare categories"
recall, precision = results["rare recall"], results["rare precision"]
assert results["accuracy"]["plain"] > results["accuracy"][["always no", "always yes"]].max()
assert recall["plain"] < 40

# "The rare categories gain, but stay far from balanced."
assert rates[is_rare].mean() < resampled_rates[is_rare].mean() < 0.2

# "Resampling moves recall little."
assert abs(recall["resampled"] - recall["plain"]) < 10

# "Reweighting raises it more, but most of its 'yes' answers are then false positives. Lower thresholds make
# the same trade"
for name in ["reweighted", "plain, lower thresholds"]:
    assert recall[name] > recall["resampled"] + 2 and precision[name] < 50

# "Neither is measurably better."
assert (gains.loc["low"] < 0).all()

# "Sadness comes with Suffering, and Anger with Annoyance"
for first, second in [("Sadness", "Suffering"), ("Anger", "Annoyance")]:
    chance_count = counts[first] * counts[second] / statistics.splits["people"]["train"]
    assert statistics.co_occurrence[first][second] > 4 * chance_count

# "the same useless model scores higher on validation than on test"
assert chance_map["val"] > chance_map["test"] > chance_map["train"]

# "That is over a quarter of validation."
assert statistics.splits["also_in_train"]["val"] > statistics.splits["people"]["val"] / 4

# "Here five training people are copied into validation."
assert sum(is_leaked) == 5 and all(is_leaked[-5:])
assert chance_map.equals(statistics.chance_map)
