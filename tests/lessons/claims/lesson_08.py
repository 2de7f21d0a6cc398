"""The claims of lesson 08. This runs in its kernel, after the last cell."""

# "The stand-in's five categories", in the order in which the annotator reads them
assert list(categories) == list(report.categories.index) == list(lesson_08.CUES)

# "Every category needs some in every split."
assert positive_counts.min(axis=None) >= 5

# "the model beats random scores [...] some categories fall well short"
assert report.summary["low"]["mAP"] > random_map + 20 and report.categories["ap"].min() < 85

# "Some of these are false positives. [...] the missed people have other labels too"
misses = errors[errors[weakest]]
assert 2 <= len(misses) < len(errors) and (misses[categories].sum(axis=1) > 1).all()

# "nobody in train has two labels"
assert label_counts[annotations["split"] == "train"].max() == 1 < label_counts.max()

# "Dividing by the default loss must give the factors of the table above."
table_weights = torch.tensor([1, 1, 0.1, 0.1, 0.1])
assert torch.allclose(criterion(logits, targets, 0.1), table_weights * focal_loss(logits, targets))

# "more epochs cannot undo that": the default's validation mAP peaks before its last epoch
assert all(model.record.best_epoch < config.epochs for model in models["default"])

# "Nothing changed there but the seed, and the score still moves."
assert (val_maps.max() > val_maps.min()).all()

# "Counting the images widens each interval."
widths = (intervals["high"] - intervals["low"]).unstack()
assert (widths["seeds and images"] > widths["seeds"]).all()

# "That candidate alone is compared with the default on test"
assert list(test_reports) == ["default", val_maps[list(candidates)].mean().idxmax()]

# "the whole interval is above zero: the idea works", and each candidate wins at every seed
assert low > 0 and difference > 5
assert val_maps[list(candidates)].min(axis=None) > val_maps["default"].max()

# "The first category lost no labels, so the gain should lie in the later ones."
gains = test_aps[chosen] - test_aps["default"]
assert abs(gains.iloc[0]) < 5 < gains.iloc[1:].mean()

# "answers with one label, and its report leads with accuracy", which beats the most frequent class
assert (single_label_report.predictions["labels"].map(len) == 1).all()
assert single_label_report.summary.index[0] == "accuracy"
assert single_label_report.summary["low"]["accuracy"] > single_label_report.summary["baseline"]["accuracy"]
