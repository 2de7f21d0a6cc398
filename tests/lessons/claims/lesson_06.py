"""What the prose of lesson 06 says that the reader will see. It runs in the lesson's kernel.

With EMOTIC, the measured claims are those of the partial copy.
"""

from amsa_lib.models.clip import compute_text_weights

# "We embed up to 48 real photos", and "These have a norm of 1"
assert len(photo_embeddings) == (48 if has_emotic or GALLERY else 3)
assert np.allclose(torch.cat([photo_embeddings, embeddings]).norm(dim=1).cpu(), 1, atol=0.01)

# "Even the best match is far below 1"
helmet_embedding, crying_embedding = encode_text(backbone, ["a person with a helmet", "a person crying"])
assert (photo_embeddings.cpu() @ helmet_embedding).max() < 0.4
best_matches = (embeddings.cpu() @ crying_embedding).topk(8)
assert best_matches.values[0] < 0.4

if has_emotic:
    # "128 validation people, each from another photo", and "The test split stays out of every choice"
    assert people["path"].nunique() == len(embeddings) == 128 and (people["split"] == "val").all()
    # "In EMOTIC, where few people cry, most matches are false"
    assert people["Sadness"].iloc[best_matches.indices].mean() < 0.5
else:
    # "Among the portraits it finds the tears"
    assert true_labels[best_matches.indices, categories.index("Sadness")].all()

# "Each category has five prompts", and "Two opposite categories get nearly the same vector"
assert prompt_embeddings.shape == (len(categories), 5, 512) and happiness @ sadness > 0.85

# "the mean is well above chance"
zero_shot_ap = category_ap["zero-shot"]
random_map = category_ap["random scores"].mean()
assert zero_shot_ap.mean() > random_map + 10
assert not any("glasses" in prompt for prompt in build_prompts("Disconnection"))
if has_emotic:
    # "Real emotions are much harder"
    assert zero_shot_ap.mean() < 60
else:
    # "On the portraits six categories score above 80, and Disconnection lags"
    assert zero_shot_ap.drop("Disconnection").min() > max(85, 2 * random_map)
    assert zero_shot_ap["Disconnection"] < 70

# "With almost no penalty, the probe ranks its training people perfectly, and does worst on validation"
probe_maps = probe_results.pivot(index="penalty", columns=["half", "seed"], values="mAP")
train_maps = probe_maps["training"]
val_maps = probe_maps["validation"]
assert (train_maps.loc[0.001] > 99.5).all() and (val_maps.idxmin() == 0.001).all()

# "A penalty of 1 raises the validation score on every seed. Much larger ones lower the training score."
assert (val_maps.loc[1] > val_maps.loc[0.001] + (1 if has_emotic else 5)).all()
assert (train_maps.loc[[10, 100]] < train_maps.loc[0.001] - 1).all(axis=None)

# "On validation they lose on the portraits, and gain little on our partial copy of EMOTIC"
penalty_gains = val_maps.mean(axis=1) - val_maps.loc[1].mean()
assert penalty_gains.max() < 2 if has_emotic else penalty_gains[100] < -2

# "The blend beats both of its parts with these three seeds"
best_part_maps = seed_maps[["zero-shot", "linear probe"]].max(axis=1)
assert (seed_maps["blend"] > best_part_maps + (1 if has_emotic else 2)).all()

# "most of that gain comes from combining the two at all"
assert (seed_maps["plain average"] - best_part_maps).mean() > (seed_maps["blend"] - best_part_maps).mean() / 2

# "the plain average is close behind on the portraits, and slightly ahead on our partial copy of EMOTIC"
blend_lead = (seed_maps["blend"] - seed_maps["plain average"]).mean()
assert -2 < blend_lead < 0 if has_emotic else 0 < blend_lead < 2

if not has_emotic:
    # "On the portraits it takes Disconnection from the labels, and the expressions mostly from the prompts"
    assert mean_ap["blend"]["Disconnection"] > mean_ap["zero-shot"]["Disconnection"] + 20
    assert (mean_ap["blend"] - mean_ap["linear probe"])[categories[3:]].mean() > 5
    assert np.mean([data[1][:, 3:].sum(dim=0).tolist() for data in datasets]) < 10  # n < prior, so t < 0.5

# The three seeds are typical. Over 20 others, each mean gain exceeds 1.5 standard deviations of one seed's
# on the portraits, and 3 standard errors on EMOTIC, where the gains are smaller.
gains = []
for data in map(split_dataset, range(3, 23)):
    zero_shot_map, probe_map, _, blend_map = compare_classifiers(*data).mean()
    overfitted_map = compare_classifiers(*data, penalty=0.001)["linear probe"].mean()
    gains.append([probe_map - overfitted_map, blend_map - zero_shot_map, blend_map - probe_map])
deviation_count = 3 / len(gains) ** 0.5 if has_emotic else 1.5
assert (np.mean(gains, axis=0) > deviation_count * np.std(gains, axis=0)).all()

# "The `clip` preset does the same"
assert np.allclose(text_weights.cpu(), compute_text_weights(config.body_backbone, categories).T, atol=1e-4)

# "The embeddings are the largest step. Every CLIP row has an interval above zero"
test_maps, clip_rows = test_results["map"], test_results.loc["linear probe on CLIP":]
assert test_maps.diff().idxmax() == "linear probe on CLIP" and (clip_rows["low"] > 0).all()

# "Zero-shot is level with the probe", and "The blend is ahead of both, but by little beside those intervals"
parts, margin = (
    test_maps[["zero-shot", "linear probe on CLIP"]],
    (clip_rows["high"] - clip_rows["difference"]).min(),
)
assert parts.max() - parts.min() < margin and 0 < test_maps["blend"] - parts.max() < margin
