"""The claims of lesson 00. This runs in its kernel, after the last cell."""

import numpy as np

from amsa_lib.explorer.data import decode_maps

views = lesson_00.score_views(model, image, row)
body_changes = views["body"] - views["face"]
scene_changes = views["context"] - views["body"]

# "The smile is enough for Happiness."
assert views["face"][views["face"].gt(mean_scores)].idxmax() == "Happiness"
assert views["face"]["Happiness"] > 0.8

# "It jumps when her body and space suit come into view". The control repeats the face crop as the body.
assert body_changes.abs().idxmax() == "Esteem" and body_changes["Esteem"] > 0.15

# "The rest of the scene changes almost nothing."
assert scene_changes.abs().max() < 0.06

# The cause is the suit, and not the backdrop in her box: paint over the backdrop, then over the suit too.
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

# The explorer's maps: the evidence of all three branches, summed by the region that holds each cell's center.
explorer_data = amsa.AttentionExplorer(model, photo, annotations=annotations).data
[person_boxes] = explorer_data["scene"]["people"]
[person_summary] = explorer_data["panels"][0]["people"]
region_sums = pd.DataFrame(0.0, model.categories, ["face", "body", "context"])
for branch, encoded_maps in person_summary["maps"].items():
    maps = decode_maps(encoded_maps)
    centers = (np.arange(maps.shape[-1]) + 0.5) / maps.shape[-1]
    x1, y1, x2, y2 = person_boxes[branch]
    x, y = np.meshgrid(x1 + centers * (x2 - x1), y1 + centers * (y2 - y1))
    is_unassigned = np.ones(x.shape, bool)
    for region in region_sums:
        x1, y1, x2, y2 = person_boxes[region]
        is_inside = (x1 <= x) & (x < x2) & (y1 <= y) & (y < y2)
        region_sums[region] += maps[:, is_inside & is_unassigned].sum(axis=1)
        is_unassigned &= ~is_inside
region_shares = region_sums.div(region_sums.sum(axis=1), axis=0)

# "Click Happiness: most of its evidence lies on the face"
assert {"Happiness", "Esteem"} <= set(person_summary["labels"]["face+body+context"])
assert region_shares["face"]["Happiness"] > 0.75

# "The face still leads, but a much larger share lies on the rest of the body. Almost none lies around her."
assert region_sums.loc["Esteem"].idxmax() == "face"
assert region_shares["body"]["Esteem"] > max(0.3, 2 * region_shares["body"]["Happiness"])
assert abs(region_shares["context"]["Esteem"]) < 0.07

# "Engagement has one of the highest scores, and yet it is below its mean [...] not among hers."
assert "Engagement" in scores.nlargest(6) and scores["Engagement"] < mean_scores["Engagement"]
assert "Engagement" not in row["labels"] and (scores > mean_scores)[row["labels"]].all()

# "That looks like a test of the scene", but "The astronaut's gain in Esteem is gone"
assert switch_effect["Esteem"] > 0.1 and abs(effects["the astronaut"]["Esteem"]) < 0.05

# "An empty landscape adds nothing either. But the heart raises Affection"
# This is the lesson's win, so it must hold for three people and backgrounds.
effects_by_seed = {0: effects}  # the lesson measured seed 0
for seed in (1, 2):
    effects_by_seed[seed] = {}
    for name, labels in {"no prop": [], "a heart": ["Affection"]}.items():
        scene = lesson_07.draw_staged_scene(labels, seed)
        effects_by_seed[seed][name] = measure_function(predict_scores, *scene)
for seed_effects in effects_by_seed.values():
    assert seed_effects["no prop"][["Affection", "Esteem"]].abs().max() < 0.03
    assert seed_effects["a heart"]["Affection"] > 0.035

# "With the gallery or EMOTIC, the scene moves a score by more than 0.1. [...] In the three sample photos
# the person fills most of the frame, so they cannot show such an effect."
if data_name == "the three sample photos":
    assert min(map(compute_box_share, examples)) > 0.5 and rating not in people
    for example in examples:
        assert measure_function(predict_scores, *example).abs().max() < 0.1
else:
    assert len(people) == 48 and largest_changes.max() > 0.1

# "With the gallery or EMOTIC, it lies above zero, but the points scatter"
if data_name != "the three sample photos":
    assert low > 0.2 and correlation.statistic < 0.85

# "The first interval lies well above zero [...] The second includes zero"
assert with_context["low"] > 2 and with_scene["low"] < 0 < with_scene["high"]

# "Most of that gain is inside the body box."
assert with_scene["difference"] < with_context["difference"] / 2

# "clearly better than that of random scores, and much nearer to them than to 100"
assert 5 < values["face + body + scene"] - values["random scores"] < 20
