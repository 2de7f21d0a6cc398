"""What the prose of lesson 05 says that the reader will see. It runs in the lesson's kernel."""

from amsa_lib.course.lesson import load_published_ap, load_published_map
from amsa_lib.datasets.statistics import load_emotic_statistics

is_practice = "practice" in report.data_description
summary, statistics = report.summary, load_emotic_statistics()

# "Here are six people": the typed precision and recall follow from the labels.
assert np.allclose(example["precision"], example["label"].cumsum() / np.arange(1, 7))
assert np.allclose(example["recall"], example["label"].cumsum() / example["label"].sum())

# "Random scores get neither 0 nor 50. They get the label's rate, and a little more"
assert 0 < random_map - 100 * labels.mean() < 4
assert np.isclose(test_map, summary["score"]["mAP"]) and abs(random_map - summary["baseline"]["mAP"]) < 0.5

# "The categories go from common to rare"
assert (np.diff(report.categories["positives"][shown_categories]) < 0).all()

# "At the left the raw curve lies below the diagonal"
raw_rates, raw_means = curves["raw"]
assert (raw_rates[:2] < raw_means[:2] - 0.03).all() and raw_rates[0] < 0.05

# "Platt scaling removes most of that error ... It leaves AP unchanged"
is_low = scores["raw"] < 0.25
raw_error, calibrated_error = (abs((x - labels)[is_low].mean()) for x in scores.values())
assert calibrated_error < raw_error / 2, (raw_error, calibrated_error)
assert abs(compute_map(labels, scores["raw"]) - test_map) < 0.1

# "The bins at the right hold few scores"
assert all((x > 0.625).mean() < 0.15 for x in scores.values())

# "its test split three, who give fewer labels, so there the calibrated scores run high"
assert statistics.splits["labels_per_person"]["test"] < statistics.splits["labels_per_person"]["val"]
assert is_practice or report.scores.mean() > 1.1 * labels.mean()

# "each category is predicted about as often as annotators give it"
assert np.corrcoef(val_report.predicted_labels.mean(axis=0), val_report.labels.mean(axis=0))[0, 1] > 0.9

# "On the practice set ... both rules beat the constant answer by far"
margins = rule_results["jaccard"] - rule_results["jaccard"]["the commonest labels"]
assert not is_practice or margins[["tuned for Jaccard", "rate thresholds"]].min() > 0.15

constant = recorded_rules.loc["the commonest labels"]
for name in ["starter", "clip"]:
    rate_rule, tuned_rule = recorded_rules.loc[name], recorded_rules.loc[f"{name}, tuned for Jaccard"]
    # "The commonest labels get a higher Jaccard than either model. Tuning for Jaccard draws level"
    assert constant["jaccard"] > rate_rule["jaccard"]
    assert abs(tuned_rule["jaccard"] - constant["jaccard"]) < 0.015
    # "its overlap is over twice that of the ground truth, and nearly everyone is called happy"
    assert tuned_rule["overlap"] > 2 * recorded_rules["overlap"]["ground truth"]
    assert tuned_rule["happiness_rate"] > 0.9
    # "Rate thresholds give up some Jaccard for a higher macro F1"
    assert rate_rule["jaccard"] < tuned_rule["jaccard"] and rate_rule["macro_f1"] > tuned_rule["macro_f1"]

# "a constant answer scores exactly its chance level"
assert np.isclose(*rule_results.loc["the commonest labels", ["macro_f1", "shuffled_macro_f1"]])

# "That is the report's interval, up to the luck of the draws"
assert 0.75 < (high - low) / (summary["high"]["mAP"] - summary["low"]["mAP"]) < 1.25

# "those run high for AP with rare categories"
assert np.percentile(report.bootstrap["mAP"][1:], [2.5, 97.5]).mean() > test_map

# "This paired interval is the narrower one"
assert paired_high - paired_low < high - low

# "all four published methods mostly fall with them"
correlations = load_published_ap().corrwith(statistics.counts["test"], method="spearman")
assert len(correlations) == 4 and correlations.min() > 0.6, correlations

# "the plot shows higher published scores"
assert load_published_map()["map"].max() > 35.04

# "even random scores get several points more on validation than on test"
assert (model_results["val_random_map"] - model_results["random_map"]).min() > 3

# "The smallest groups have the widest intervals"
widths = group_results["high"] - group_results["low"]
assert set(widths.nlargest(2).index) == set(group_results["people"].nsmallest(2).index)
