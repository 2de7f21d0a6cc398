"""What the prose of lesson 04 says. This runs in the lesson's kernel, after its last cell."""

from amsa_lib.course.lesson_04 import compute_gradient_shares


def tabulate_by_seed(runs, column):
    """Return `column` of each of `runs` as a table of epoch x seed."""
    return [history[column].unstack("seed") for history in runs.values()]


# "Nine answers in ten are an easy 'no'."
assert 0.85 < 1 - train_set.labels.mean() < 0.95

# "Some people show no face. Their face crop is all zeros"
faceless_indices = (~train_set.has_face).nonzero()[:, 0].tolist()
assert faceless_indices and not train_set[faceless_indices]["face"].any()

# "For a very wrong answer p_t rounds to zero, and its logarithm is infinite."
assert logits.sigmoid().log()[-1].isinf()

# "the easy negatives supply more than a fifth of the gradient.
# Raise γ, and that share goes to the hard positives."
before, after = (compute_gradient_shares(prior_logits, train_set.labels, 0.5, gamma) for gamma in (0, 2))
assert before["easy negatives"] > 20 and after["easy negatives"] < 5, (before, after)
assert after["hard positives"] > before["hard positives"] + 20

# "Sadness shows as small tears, in one training person of a hundred."
assert 0.005 < rare_labels[:, -1].mean() < 0.015

# "Both losses learn the common labels at once."
assert all((table.loc[2:] > 95).all(axis=None) for table in tabulate_by_seed(loss_runs, "common labels: mAP"))

# "focal loss ... finds the tears epochs sooner. It does so from each of three random starts"
cross_entropy_ap, focal_ap = tabulate_by_seed(loss_runs, "rare label: AP")
assert focal_ap.loc[4:].mean().min() > cross_entropy_ap.loc[4:].mean().max() + 15, (
    focal_ap,
    cross_entropy_ap,
)

# "Raise epoch_count to 15, and cross-entropy catches up"
longer_ap = fit_model(rare_train, rare_val, epoch_count=15, gamma=0, seed=0)["rare label: AP"].iloc[-1]
assert longer_ap > focal_ap.iloc[-1].mean() - 10, longer_ap

# "Without augmentation the training loss falls to zero, while the validation loss rises."
plain_loss, augmented_loss = tabulate_by_seed(augmentation_runs, "training loss")
plain_val_loss, _ = tabulate_by_seed(augmentation_runs, "validation loss")
assert (plain_loss.iloc[-1] < 0.02 * plain_loss.iloc[0]).all()
assert (plain_val_loss.iloc[-1] > 1.3 * plain_val_loss.min()).all()

# "Its training loss stays higher, and it does better on new people, from every seed."
plain_map, augmented_map = tabulate_by_seed(augmentation_runs, "validation mAP")
assert augmented_loss.iloc[-1].min() > plain_loss.iloc[-1].max()
assert augmented_map.iloc[-1].min() > plain_map.max(axis=None) + 3, (augmented_map.iloc[-1], plain_map.max())

# "The same call again resumes."
assert [row["epoch"] for row in model.record.history] == list(range(1, config.epochs + 1))

# "Every interval holds zero: none of the three helps measurably."
effects = lesson.load_results("effects")
assert len(effects) == 3 and (effects["low"] < 0).all() and (effects["high"] > 0).all()

# "The paper preset also fine-tunes the encoders ... at a far smaller learning rate ... with augmentation."
paper_config = amsa.Config.preset("paper")
assert paper_config.finetune and paper_config.augment
assert paper_config.encoder_learning_rate < paper_config.learning_rate / 10

# "It overfits from the first epoch"
assert paper_history["val_loss"].is_monotonic_increasing and paper_history["loss"].is_monotonic_decreasing

# "To run that preset on all your data, set FULL_RUN to True."
assert not FULL_RUN and "paper_model" not in globals()
