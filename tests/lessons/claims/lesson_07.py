"""The claims of lesson 07. This runs in its kernel, after the last cell."""

# "Inside the person's bounding box, these four images are equal pixel for pixel."
assert len({crop.tobytes() for crop in crops.values()}) == 1

# "The control's rows are the same"
assert np.allclose(control_scores, control_scores.iloc[0], atol=1e-4)

# "With the scene, each row's highest score is its own label." It holds for three people and backgrounds.
assert (np.diag(scene_scores) > np.diag(control_scores) + 0.2).all()
for table in [scene_scores, *(score_scenes(lesson_07.draw_ambiguous_scenes(seed)) for seed in (1, 2))]:
    assert table.idxmax(axis=1).tolist() == list(scenes)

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

# "Validation looks excellent."
assert val_result["ap"] > 90 > val_result["random"] + 20

# "The balloon raises Engagement, with the book and without it."
assert biased_scores["balloon only"] > biased_scores["neither"] + 0.05
assert biased_scores["both"] > biased_scores["book only"] + 0.05

# "The first model gets nearly everyone right"
assert groups["unbiased data"].min() > 0.9

# "still right where book and balloon agree, and is far worse in both groups where they do not"
assert groups["biased data"][["neither", "both"]].min() > 0.9
assert groups["biased data"][["balloon only", "book only"]].max() < 0.75

# "Anticipation would fall to about random scores"
assert (ap.loc["Anticipation", ["face", "body"]] < ap.loc["Anticipation", "random scores"] + 12).all()

# The win: "With every seed it lifts the worst group well above the biased model and the control."
assert worst_groups["balanced"].min() > 0.75
assert (worst_groups["balanced"] > np.maximum(worst_groups["biased"], worst_groups["control"]) + 0.1).all()

# "the book now decides Engagement. The balloon remains evidence for Anticipation."
assert [score > 0.5 for score in balanced_scores.values()] == [False, False, True, True]
assert anticipation["ap"] > 90 > anticipation["random"] + 40

# "Every group kept a few training people"
assert all(sample_biased_rows(seed).query("split == 'train'").groupby(pair).ngroups == 4 for seed in range(3))

# "A larger head can, and then repeating them helps less". `balanced` is that of the last seed.
balanced_rows = pd.concat([balanced, other_rows], ignore_index=True)
large_model = amsa.train(balanced_rows, amsa.Config.preset("frozen"), on_epoch=None)
assert evaluate_groups(large_model).min() < worst_groups["balanced", 2] - 0.05
