"""The claims of lesson 07. They run in its kernel. With EMOTIC it expects the partial copy."""

from scipy.stats import fisher_exact

# "Inside the person's bounding box, these four images are equal pixel for pixel."
assert len({crop.tobytes() for crop in crops.values()}) == 1

# "The control's rows are the same"
assert np.allclose(control_scores, control_scores.iloc[0], atol=1e-4)

# "With the scene, each row's highest score is its own label." It holds for three people and backgrounds.
assert (np.diag(scene_scores) > np.diag(control_scores) + 0.2).all()
assert scene_scores.idxmax(axis=1).tolist() == prop_labels
for seed in (1, 2):
    other_scenes = {name: lesson_07.draw_staged_scene([name], seed) for name in prop_labels}
    assert score_scenes(other_scenes).idxmax(axis=1).tolist() == prop_labels

# "paint over the cake. As a control, paint over as much of the sky."
painted_scores = []
for region in [(10, 185, 135, 310), (10, 5, 135, 130)]:
    painted = scenes["Pleasure"][0].copy()
    painted.paste("gray", region)
    painted_scores.append(amsa.predict(model, painted, [scenes["Pleasure"][1]])["Pleasure"].item())
assert painted_scores[0] < painted_scores[1] - 0.2

# "Each single branch beats the other two on its own labels."
assert ap_by_cue.loc[branches].idxmax().tolist() == branches

# "On the context's labels, the face and the body are near random scores."
ap_gains = ap_by_cue - ap_by_cue.loc["random scores"]
assert (ap_gains.loc[["face", "body"], "context labels"].abs() < 6).all()

# "the context branch does well on the body's labels"
assert ap_gains.loc["context", "body labels"] > 30

# "The face alone is clearly worse. Remove any one branch, though, and nothing measurable is lost."
assert recorded["high"]["face"] < -1
assert (recorded["high"][["face + body", "face + context", "body + context"]] > 0).all()

# "Even the face, the weakest alone, is well above random scores"
assert recorded["map"][branches].idxmin() == "face" and face_map > random_map + 5

# "The bias holds on validation, though less strongly ... most of those in sport, and to few elsewhere"
group_counts = counts.set_index(["is_annotated", "split", "scene"]).sort_index()
negatives = group_counts.xs(False)
positives = group_counts.xs(True)
false_positive_rates = negatives["given Confidence"].unstack("scene")
assert (false_positive_rates["sport"] > 0.5).all() and (false_positive_rates["other"] < 0.15).all()
assert (false_positive_rates["sport"] - false_positive_rates["other"]).idxmin() == "val"
val_negatives = negatives.loc["val"]
true_negative_counts = val_negatives["people"] - val_negatives["predicted"]
assert fisher_exact([val_negatives["predicted"], true_negative_counts]).pvalue < 0.01

# "That sport group is tiny", and "Outside sport, `clip` also misses most of the people who do have the label"
assert val_negatives["people"]["sport"] < 10
assert (positives["given Confidence"].xs("other", level="scene") < 0.5).all()

# "annotators give the label there far more often"
label_rates = (positives["people"] / (positives["people"] + negatives["people"])).unstack("scene")
assert (label_rates["sport"] > label_rates["other"] + 0.25).all()

# "With EMOTIC they repeat the count ... With the gallery they show its sport photos"
assert len(activities) == 7
if has_emotic:
    assert len(people) <= 60 and (people["split"] == "val").all() and not people["Confidence"].any()
    live_counts = people.groupby("scene")["is_predicted"].agg(people="size", predicted="sum")
    assert (live_counts == val_negatives[["people", "predicted"]]).all(axis=None)  # on the partial copy
elif GALLERY:
    scene_by_photo = people.set_index("filename")["scene"]
    assert (scene_by_photo[["Rugby 1.jpg", "Football player 1.jpg"]] == "sport").all()
    assert (scene_by_photo[["Doctor 3.jpg", "Birthday 2.jpg"]] == "other").all()
else:
    assert people["filename"].tolist() == list(lesson.SAMPLE_PHOTOS)

# "Validation looks excellent."
assert val_result["ap"] > 90 > val_result["random"] + 20

# "The balloon raises Engagement, with the book and without it."
assert biased_scores["balloon only"] > biased_scores["neither"] + 0.05
assert biased_scores["both"] > biased_scores["book only"] + 0.05

# "We chose a person for whom that turns the answer wrong."
assert biased_scores["neither"] < 0.5 < biased_scores["balloon only"]

# "The first model gets nearly everyone right"
assert groups["unbiased data"].min() > 0.9

# "still right where book and balloon agree, and is far worse in both groups where they do not"
assert groups["biased data"][["neither", "both"]].min() > 0.9
assert groups["biased data"][["balloon only", "book only"]].max() < 0.75

# "With every seed they lift the worst group well above the biased model and the control."
worst_groups = results.pivot(index="seed", columns="remedy", values="Engagement: worst-group accuracy")
for remedy in ["body only", "balanced"]:
    assert worst_groups[remedy].min() > 0.75
    assert (worst_groups[remedy] > worst_groups[["biased", "control"]].max(axis=1) + 0.1).all()

# "For Engagement alone, the simplest is at least as good."
assert (worst_groups["body only"] >= worst_groups["balanced"]).all()

# "the balloon remains evidence for Anticipation, where the body alone is near chance"
anticipation_ap = results.pivot(index="seed", columns="remedy", values="Anticipation: AP")
random_ap = chance_scores["Anticipation: AP"]
assert anticipation_ap["balanced"].min() > 90 > random_ap + 40
assert anticipation_ap["body only"].max() < random_ap + 12

# The last figure marks all four answers as right.
assert [score > 0.5 for score in balanced_scores.values()] == [False, False, True, True]

# "Every group kept a few training people"
assert all(sample_biased_rows(seed).query("split == 'train'").groupby(pair).ngroups == 4 for seed in range(3))

# "A larger head can, and then repeating them helps less". `balanced` is that of the last seed.
balanced_rows = pd.concat([balanced, other_rows], ignore_index=True)
large_model = amsa.train(balanced_rows, amsa.Config.preset("frozen"), on_epoch=None)
assert evaluate_groups(amsa.evaluate(large_model, practice)).min() < worst_groups["balanced"][2] - 0.05
