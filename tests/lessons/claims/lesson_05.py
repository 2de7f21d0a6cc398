"""What the prose of lesson 05 says that the reader will see. It runs in the lesson's kernel."""

is_practice = "practice" in report.data_description
summary = report.summary
statistics = load_emotic_statistics()

# "Chosen examples can make any model look good"
assert np.sort(report.jaccard)[-3:].mean() > jaccard + 0.3

# "If the ranked labels are 1, 0, 1, 1, 0, then AP is (1/1 + 2/3 + 3/4) / 3"
assert np.isclose(compute_ap(np.array([1, 0, 1, 1, 0], bool), -np.arange(5.0)), (1 + 2 / 3 + 3 / 4) / 3)

# "Random scores get neither 0 nor 50. They get the label's rate, and a little more"
assert 0 < random_map - 100 * labels.mean() < 4
assert np.isclose(test_map, summary["score"]["mAP"]) and abs(random_map - summary["baseline"]["mAP"]) < 0.5

# "A category with fewer than five positives gets no error bar, and the cell lists those"
assert list(report.categories.index[report.categories["low"].isna()]) == list(rare_categories)

# "all four published methods mostly fall with them"
correlations = lesson.load_published_scores("ap").corrwith(statistics.counts["test"], method="spearman")
assert len(correlations) == 4 and correlations.min() > 0.6, correlations

# "EMOTIC's test split has fewer annotators, so fewer labels, and there the scores still run high"
# Platt scaling matches the mean score to validation's label rate, and EMOTIC's test split has a lower one.
val_report = amsa.evaluate(model, subset, split="val")
assert np.isclose(val_report.scores.mean(), val_report.labels.mean(), rtol=0.1)
labels_per_person = statistics.splits["labels_per_person"]
assert labels_per_person["val"] > 1.25 * labels_per_person["test"]
# The scores that starter recorded for EMOTIC's mean features add up to more labels than a test person has.
starter_label_count = sum(amsa.load("starter").record.mean_scores.values())
assert starter_label_count > 1.1 * labels_per_person["test"], starter_label_count
if not is_practice:
    assert report.scores.mean() > 1.1 * labels.mean()

# The claims on calibration and macro F1 hold for the judged model, and for two more training seeds.
models = [model] + [amsa.train(subset, amsa.Config.preset("frozen", seed=s), on_epoch=None) for s in (1, 2)]
for seed_model in models:
    seed_report = amsa.evaluate(seed_model, subset, split="test")
    seed_test_set = amsa.EmotionDataset(report.annotations, "test", seed_model.config)  # its own crop sizes
    raw = run_inference(seed_model, seed_test_set).logits.cpu().double().sigmoid().numpy()

    # "At the left, where most scores are, the raw curve lies below the diagonal"
    is_low = raw < 0.375
    raw_error, calibrated_error = ((x - labels)[is_low].mean() for x in (raw, seed_report.scores))
    assert is_low.mean() > 0.5 and raw_error > 0.05, (is_low.mean(), raw_error)

    # "Platt scaling reduces that error, and leaves AP unchanged. On the practice set it removes most of it"
    assert abs(calibrated_error) < raw_error / (5 if is_practice else 1), (raw_error, calibrated_error)
    assert abs(compute_map(labels, raw) - compute_map(labels, seed_report.scores)) < 0.1

    # "only the model rises above its own. On real photos, Jaccard even prefers the constant answer."
    seed_scores = score_labels(seed_report.predicted_labels)
    f1_gain = seed_scores["macro_f1"] - seed_scores["shuffled_macro_f1"]
    assert f1_gain > (10 if is_practice else 1), seed_scores
    if not is_practice:
        assert constant_scores["jaccard"] > seed_scores["jaccard"] + 0.05, (constant_scores, seed_scores)

# "The constant answer gets a respectable Jaccard ... it scores exactly its chance level"
assert constant_scores["jaccard"] > 0.3
assert np.isclose(constant_scores["macro_f1"], constant_scores["shuffled_macro_f1"])
assert np.isclose(model_scores["macro_f1"], summary["score"]["macro F1"])

# "The commonest labels get a higher Jaccard than either model, and the lowest macro F1"
assert recorded_rules["jaccard"].idxmax() == recorded_rules["macro_f1"].idxmin() == "the commonest labels"

# "By image, fewer than one in ten does ... By person ... about one in four misses"
for seed in range(3):
    bounds = [simulate_intervals(groups, seed).T for groups in groupings.values()]
    image_miss_rate, person_miss_rate = (((low > 0.7) | (high < 0.7)).mean() for low, high in bounds)
    assert image_miss_rate < 0.1 and 0.15 <= person_miss_rate <= 0.38, (image_miss_rate, person_miss_rate)
    assert person_miss_rate > image_miss_rate + 0.1

# The exercise gives the report's interval, up to sampling error.
model_width, rival_width, paired_width = (high - low for low, high in intervals.values())
assert 0.75 < model_width / (summary["high"]["mAP"] - summary["low"]["mAP"]) < 1.25

# "The paired interval in the last row is narrower than either model's own."
assert paired_width < min(model_width, rival_width), intervals

# "these two models differ on this data, even where their own intervals overlap"
if not RUN_DIRECTORY:
    lows, highs = zip(intervals["your model"], intervals["the rival"], strict=True)
    assert max(lows) < min(highs), intervals
    if is_practice:
        assert intervals["difference"][0] > 0, intervals

# "the paper's score is about twice chance, and it is not the highest published"
assert (
    1.9 < 35.04 / statistics.chance_map["test"] < 2.2
    and lesson.load_published_scores("map")["map"].max() > 35.04
)

# "Every interval contains 0"
assert (paper_effects["low"] < 0).all() and (paper_effects["high"] > 0).all()

# "even random scores get several points more on validation than on test"
assert statistics.chance_map["val"] - statistics.chance_map["test"] > 3

# "The smallest groups have the widest intervals"
widths = group_results["high"] - group_results["low"]
assert set(widths.nlargest(2).index) == set(group_results["people"].nsmallest(2).index)
