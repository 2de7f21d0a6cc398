"""The claims of lesson 00. This runs in its kernel, after the last cell."""

views = prediction.score_views(model, image, row)
body_changes, scene_changes = views["body"] - views["face"], views["context"] - views["body"]

# "The smile is enough for Happiness."
assert views["face"][views["face"].gt(mean_scores)].idxmax() == "Happiness"
assert views["face"]["Happiness"] > 0.8

# "It jumps when the space suit appears". The control is the face crop, repeated in the body's place.
assert body_changes.abs().idxmax() == "Esteem" and body_changes["Esteem"] > 0.15

# "The shuttle and the rest of the backdrop then change almost nothing."
assert scene_changes.abs().max() < 0.06

# "Here the suit matters, and the backdrop does not": paint over the backdrop, and then over the suit too.
painted, painted_scores = image.copy(), [views["body"]["Esteem"]]
for regions in [[(0, 0, 140, 225), (310, 0, 512, 225)], [(0, 200, 364, 512)]]:
    for region in regions:
        painted.paste("gray", region)
    crop = painted.crop(box)
    painted_scores.append(predict_scores(crop, (0, 0, *crop.size))["Esteem"])
assert abs(painted_scores[0] - painted_scores[1]) < 0.05 and painted_scores[1] - painted_scores[2] > 0.1

# "Engagement has one of the highest scores, and yet it is below its mean [...] not among hers."
assert "Engagement" in scores.nlargest(6) and scores["Engagement"] < mean_scores["Engagement"]
assert "Engagement" not in row["labels"] and (scores > mean_scores)[row["labels"]].all()

# "That looks like a test of the scene", but "The astronaut's gain is gone"
assert switch_effect["Esteem"] > 0.1 and abs(effects["the astronaut"]["Esteem"]) < 0.05

# "An empty landscape adds nothing either. But the heart raises Affection and the trophy raises Esteem"
# This is the lesson's win, so it must hold for three people and backgrounds.
for seed in range(3):
    plain_effect, heart_effect, trophy_effect = (
        measure_function(predict_scores, *context.draw_staged_scene(labels, seed))
        for labels in ([], ["Affection"], ["Esteem"])
    )
    assert plain_effect[["Affection", "Esteem"]].abs().max() < 0.03
    assert heart_effect["Affection"] > 0.035 and trophy_effect["Esteem"] > 0.035

# "The first lies well above zero [...] The second includes zero"
assert with_context["low"] > 2 and with_scene["low"] < 0 < with_scene["high"]

# "Most of that gain is inside the body box."
assert with_scene["difference"] < with_context["difference"] / 2

# "clearly better than that of random scores, and much nearer to them than to 100"
assert 5 < values["face + body + scene"] - values["random scores"] < 20
