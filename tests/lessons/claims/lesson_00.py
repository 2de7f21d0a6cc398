"""The claims of lesson 00. This runs in its kernel, after the last cell."""

views = lesson_00.score_views(model, image, row)
body_changes = views["body"] - views["face"]
scene_changes = views["context"] - views["body"]

# "The smile is enough for Happiness."
assert views["face"][views["face"].gt(mean_scores)].idxmax() == "Happiness"
assert views["face"]["Happiness"] > 0.8

# "It jumps when the space suit appears". The control is the face crop, repeated in the body's place.
assert body_changes.abs().idxmax() == "Esteem" and body_changes["Esteem"] > 0.15

# "The shuttle and the rest of the backdrop then change almost nothing."
assert scene_changes.abs().max() < 0.06

# "Here the suit matters, and the backdrop does not": paint over the backdrop, and then over the suit too.
painted = image.copy()
painted_esteem = {}
painted_regions = {"backdrop": [(0, 0, 140, 225), (310, 0, 512, 225)], "suit": [(0, 200, 364, 512)]}
for name, regions in painted_regions.items():
    for region in regions:
        painted.paste("gray", region)
    crop = painted.crop(box)
    painted_esteem[name] = predict_scores(crop, (0, 0, *crop.size))["Esteem"]
assert abs(views["body"]["Esteem"] - painted_esteem["backdrop"]) < 0.05
assert painted_esteem["backdrop"] - painted_esteem["suit"] > 0.1

# "Engagement has one of the highest scores, and yet it is below its mean [...] not among hers."
assert "Engagement" in scores.nlargest(6) and scores["Engagement"] < mean_scores["Engagement"]
assert "Engagement" not in row["labels"] and (scores > mean_scores)[row["labels"]].all()

# "That looks like a test of the scene", but "The astronaut's gain is gone"
assert switch_effect["Esteem"] > 0.1 and abs(effects["the astronaut"]["Esteem"]) < 0.05

# "An empty landscape adds nothing either. But the heart raises Affection and the trophy raises Esteem"
# This is the lesson's win, so it must hold for three people and backgrounds.
effects_by_seed = {0: effects}  # the lesson measured seed 0
for seed in (1, 2):
    effects_by_seed[seed] = {}
    for name, labels in {"no prop": [], "a heart": ["Affection"], "a trophy": ["Esteem"]}.items():
        scene = lesson_07.draw_staged_scene(labels, seed)
        effects_by_seed[seed][name] = measure_function(predict_scores, *scene)
for seed_effects in effects_by_seed.values():
    assert seed_effects["no prop"][["Affection", "Esteem"]].abs().max() < 0.03
    assert seed_effects["a heart"]["Affection"] > 0.035
    assert seed_effects["a trophy"]["Esteem"] > 0.035

# "The first lies well above zero [...] The second includes zero"
assert with_context["low"] > 2 and with_scene["low"] < 0 < with_scene["high"]

# "Most of that gain is inside the body box."
assert with_scene["difference"] < with_context["difference"] / 2

# "clearly better than that of random scores, and much nearer to them than to 100"
assert 5 < values["face + body + scene"] - values["random scores"] < 20
