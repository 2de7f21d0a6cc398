"""What the prose of lesson 09 says that the reader will see. It runs in the lesson's kernel."""

is_practice = data_name == "the practice set"

# "Without EMOTIC or without a GPU, the same steps run small"
assert is_full_size == (not is_practice and device.type != "cpu")
assert (config == amsa.Config.preset("paper", seed=SEED)) == is_full_size

# "A few labels are common and most are rare"
assert label_rates.iloc[0] > 40 and label_rates.median() < 10, label_rates

# "'more than 25%' of the images show no clear face"
assert 0.25 < 1 - faces["has_face"].mean() < 0.6, faces["has_face"].mean()

# "The paper preset fine-tunes two ResNet-18s, with CBAM in the scene's, and an EfficientNet-B0"
assert [name.split(".")[0] for name in model.config.backbones.values()] == [
    "efficientnet_b0",
    "resnet18",
    "resnet18",
]
assert model.config.finetune and model.config.cbam and model.config.loss == "focal"
assert len(history) == config.epochs and history["loss"].iloc[-1] < history["loss"].iloc[0]

# "We keep the epoch with the best validation mAP"
assert model.record.best_epoch == history["val_map"].idxmax()

# "there the validation loss is higher from the start"
assert is_practice or history["val_loss"].iloc[0] > history["loss"].iloc[0], history

# The drawings' cues are learned even in a small run.
assert not is_practice or report.summary["low"]["mAP"] > report.summary["baseline"]["mAP"] + 10, report

# "Others report 26 to 27.4 mAP with this kind of network"
published_map = lesson.load_published_scores("map")["map"]
assert round(published_map["Tandon-A/emotic"]) == 26 and round(published_map["Kosti et al."], 1) == 27.4

# "our score shares a chart with the published ones only if it is from the whole official test split"
assert (len(plot_test_map(reports).axes) == 1) == (is_full_size and len(report.annotations) > 7200)

# "A category with no positive has no point, and one with fewer than five has no interval"
assert (report.categories["ap"].isna() == (report.categories["positives"] == 0)).all()
assert (report.categories["low"].isna() == (report.categories["positives"] < 5)).all()

# "the best, the median and the worst by Jaccard index, among the test people who have a label"
best, median, worst = report.jaccard[example_indices]
candidates = report.jaccard[report.labels.any(axis=1)]
assert best == candidates.max() and worst == candidates.min()
assert (candidates >= median).mean() >= 0.5 and (candidates <= median).mean() >= 0.5

# "a weight of 0.5 changes nothing, and a small run barely moves it"
gates = amsa.cbam_gates(model, read_row_image(report.annotations.iloc[0]))["layer4.1"].spatial
assert gates.std() > 0 and (is_full_size or abs(gates - 0.5).max() < 0.05), gates

# "All three train on the same people and are scored on the same people"
assert len(reports) == 3 and len({compared.record.dataset_hash for compared in reports.values()}) == 1
assert comparisons["test people"].nunique() == 1

# "with all three branches and 1,287 training people, clip is clearly ahead of the paper preset"
assert recorded["clip"]["low"] > recorded["paper"]["high"]

# "In the recorded result, every interval contains 0"
recorded_effects = lesson.load_results("effects")
assert (recorded_effects["low"] < 0).all() and (recorded_effects["high"] > 0).all()

# "One JSON file holds what another reader needs ... It has no image and no person's label"
results_text = results_path.read_text(encoding="utf-8")
stored_results = json.loads(results_text)
assert amsa.Config(**stored_results["config"]) == config and stored_results["versions"]["torch"]
assert abs(stored_results["scores"]["summary"]["mAP"]["score"] - report.summary["score"]["mAP"]) < 1e-6
assert "NaN" not in results_text and ".jpg" not in results_text

# "amsa.load(output_directory / 'paper') opens this model"
assert amsa.load(output_directory / "paper").record.history == model.record.history
