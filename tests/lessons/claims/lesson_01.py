"""The claims of lesson 01. This runs in its kernel, after the last cell."""

# "Both are unpleasant, so what separates them?"
category_vad = statistics.mean_vad
assert category_vad["valence"][["Sadness", "Anger"]].max() < 5
assert (category_vad.loc["Anger"] - category_vad.loc["Sadness"]).abs().idxmax() == "arousal"

# "can put different emotions, such as fear and anger, at nearly the same point"
assert (category_vad.loc["Anger"] - category_vad.loc["Fear"]).abs().max() < 0.7

# "The loader added the batch dimension."
assert batch["body"].shape == batch["context"].shape == (8, 3, 64, 64) and batch["labels"].shape == (8, 26)

# "A few categories take most of the labels, and a long tail [...] holds Fear, Pain and Anger"
assert counts.nlargest(5).sum() > counts.sum() / 2
assert statistics.rates[["Fear", "Pain", "Anger"]].max() < 0.03

# "A model is right in more than eight answers out of ten."
assert accuracy.mean() > 0.8

# "An open book and raised arms each occur once in a hundred people. Can you spot one?"
for samples in (planted_train, planted_val):
    assert sum(sample["labels"] for sample in samples).tolist() == [320, 8, 8]
assert any(sample["labels"][1:].any() for sample in planted_train[:128])

# "The plain model is nearly always right, yet it misses most books and raised arms"
assert runs["plain"]["accuracy"].min() > 98 and runs["plain"]["rare recall"].max() < 30

# "the model now finds most of the rare positives, at every seed", "Both remedies work"
for name in ["resampled", "reweighted"]:
    assert runs[name]["rare recall"].min() > 70
    assert runs[name]["rare F1"].min() > runs["plain"]["rare F1"].max() + 40

# "accuracy hardly notices", "The plain model already ranked the rare positives first"
assert results["accuracy"][list(runs)].min() > 98 and runs["plain"]["rare mAP"].min() > 90

# "Reweighting still raises recall, but most of its 'yes' answers are now wrong"
assert own_results["rare recall"]["reweighted"] > own_results["rare recall"]["plain"] + 5
assert own_results["rare precision"]["reweighted"] < 50

# "neither remedy improves the ranking by even a point"
assert own_results["rare mAP"][["resampled", "reweighted"]].max() < own_results["rare mAP"]["plain"] + 1

# "If the workers agreed, five would give no more labels than one."
assert splits["labels_per_person"]["val"] > 2 * splits["labels_per_person"]["train"]

# "the same useless model scores higher on validation than on test"
assert statistics.chance_map["val"] > statistics.chance_map["test"]

# "over a quarter of validation"
assert splits["also_in_train"]["val"] > splits["people"]["val"] / 4
