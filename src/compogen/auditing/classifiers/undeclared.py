"""Lets labelled images decide what a model does not declare: its preprocessing, and the order of its outputs."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from scipy import optimize, stats
from torch import Tensor

from compogen.auditing.classifiers.labelled import Labelled
from compogen.auditing.classifiers.viewer import Viewer, by_class, logits_of, look
from compogen.auditing.models.classes import Match, in_order
from compogen.auditing.models.interface import Classifier, Layer
from compogen.auditing.models.preprocessing import Preprocessing, Resize
from compogen.data.store.dataset import even_sample
from compogen.metrics.intervals import wilson
from compogen.support.errors import CompogenError, counted
from compogen.support.progress import with_progress

ROUNDS = 16, 48, 192  # images. After each round, the choices that are clearly worse than another are dropped.
CLEAR = 0.005  # a p-value, and small since many choices are compared
MOST_DISAGREEMENT = 0.1  # the share of images on which choices that cannot be told apart may answer differently
IMAGES_A_CLASS, FEWEST_IMAGES, MOST_IMAGES = 8, 64, 2000  # that decide the order


def _deciding(data: Labelled, covered: Callable[[np.ndarray], np.ndarray] = np.asarray) -> tuple[np.ndarray, str]:
    """The images that decide, and where they are from."""
    pool = covered(np.concatenate([data.dataset.splits["train"], data.dataset.splits["val"]]))
    if np.isin(data.classes[data.test], data.classes[pool]).mean() > 0.5 and len(np.unique(data.classes[pool])) > 1:
        return pool, "of train and val"
    return data.test, "of those that are scored, as there are no others"


def _luck(better: np.ndarray, worse: np.ndarray) -> float:
    """The sign test's p-value, from two sets of hits on the same images."""
    return float(stats.binom.sf((better & ~worse).sum() - 1, (better != worse).sum(), 0.5))


def _is_surer(first: np.ndarray, second: np.ndarray) -> bool:
    """A paired t-test on the probabilities of the true classes."""
    gains, count = first - second, len(first)
    return count > 1 and bool(gains.mean() > 1e-3 + stats.t.isf(CLEAR, count - 1) * gains.std(ddof=1) / count**0.5)


def with_best_preprocessing(classifier: Classifier, data: Labelled, match: Match) -> tuple[Classifier, str]:
    """The classifier with the usual preprocessing that suits it, and a sentence on it. It refuses to guess."""
    if not (undeclared := classifier.prepare.undeclared):
        return classifier, classifier.prepare.description
    (pool, origin), dataset = _deciding(data), data.dataset
    small = dataset.resolution if dataset.photos is None else None
    logits = {
        classifier.prepared_by(prepare): torch.zeros(0, classifier.outputs)
        for prepare in classifier.prepare.alternatives(small)
    }
    shown, matters = np.zeros(0, dtype=int), False
    for count in ROUNDS:
        new = np.setdiff1d(even_sample(pool, data.classes, count), shown)
        if not len(new):
            break
        shown, failures = np.r_[shown, new], []
        for option in with_progress("trying the usual preprocessings", list(logits), len(logits)):
            try:
                logits[option] = torch.cat([logits[option], logits_of(option, None, dataset.picture, new)])
            except CompogenError as error:  # the network may take one size alone, or overflow
                failures.append(error)
                del logits[option]
        if not logits:
            raise failures[0]
        truth = data.classes[shown]
        answers, sureness = {}, {}
        for option, found in logits.items():
            readings = [by_class(found.log_softmax(dim=1), members) for members in match.orders or [match.members]]
            best = max(readings, key=lambda one: (one.argmax(dim=1).numpy() == truth).sum()).numpy()
            answers[option], sureness[option] = best.argmax(axis=1), np.exp(best[np.arange(len(truth)), truth])
        matters |= len({one.tobytes() for one in answers.values()}) > 1
        hits = {option: one == truth for option, one in answers.items()}
        for winner in hits:
            # Larger inputs make any network surer, and so may luck on a few images. There it needs more hits too.
            margin = count == ROUNDS[0] or max(_resize(winner).normalisation[1]) < 0.01
            for loser in list(logits):
                keeps_up = hits[winner].sum() >= hits[loser].sum() + margin
                is_surer = keeps_up and _is_surer(sureness[winner], sureness[loser])
                if is_surer or _luck(hits[winner], hits[loser]) < CLEAR:
                    del logits[loser]
        chosen, *rivals = logits
        accuracy, guess = float(hits[chosen].mean()), np.bincount(truth).max() / len(truth)
        # Among a dozen wrong normalisations, one may suit a few classes by luck.
        least = (1 + guess) / 2 if "normalisation" in undeclared else 0
        beats_guessing = wilson(accuracy, len(truth)).low > guess and accuracy >= least
        if not rivals and beats_guessing:
            break

    lacking = f"leaves its preprocessing undeclared ({', '.join(undeclared)})"
    evidence = f"{counted(len(shown), 'labelled image')} {origin}"
    differing = [one for one in rivals if (answers[one] != answers[chosen]).mean() > MOST_DISAGREEMENT]
    if differing or (matters and not beats_guessing):
        first, *others = (" ".join(map(_resize(one).flag, undeclared)) for one in [chosen, *differing])
        if beats_guessing:
            cause = f"`{first}` and `{others[0]}` do about as well, with different answers. Give the right one."
        else:
            cause = f"it does well with no usual one. Give its own, in the form `{first}`, and check --classes."
        raise CompogenError(f"{classifier.name} {lacking}, and {evidence} cannot decide that: {cause}")
    outcome = "chose this among the usual ones" if matters else "get the same answers with all the usual ones"
    chosen = chosen.prepared_by(replace(chosen.prepare, rivals=tuple(one.prepare for one in rivals)))
    return chosen, f"{chosen.prepare.description} The model {lacking}, and {evidence} {outcome}."


def require_any_rival_to_suit(viewer: Viewer, layer: Layer, data: Labelled) -> None:
    """A new `layer` may depend on a guess about the preprocessing that the original's answers did not."""
    classifier, shown = viewer.classifier, even_sample(_deciding(data)[0], data.classes, ROUNDS[1])

    @cache
    def answers(prepare: Preprocessing) -> np.ndarray:
        return viewer.classes(layer.logits(look(classifier.prepared_by(prepare), None, data.dataset.picture, shown)))

    for rival in classifier.prepare.rivals:
        if (answers(rival) != answers(classifier.prepare)).mean() > MOST_DISAGREEMENT:
            raise CompogenError(
                f"Labelled images cannot tell whether the images of {classifier.name} are "
                f"{classifier.prepare.transform}, or {rival.transform}, and its repair would suit only one. Give its "
                "own --size, --normalisation, --channels and --crop."
            )


def _resize(classifier: Classifier) -> Resize:
    assert isinstance(classifier.prepare.transform, Resize)
    return classifier.prepare.transform


def with_best_order(
    match: Match,
    data: Labelled,
    logits: Callable[[np.ndarray], Tensor],
    covered: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> Match:
    """For outputs without names, the usual order of the classes that the `logits` of labelled images bear out."""
    if not match.orders:
        return match
    pool, origin = _deciding(data, covered)
    shown = even_sample(pool, data.classes, np.clip(IMAGES_A_CLASS * len(data.names), FEWEST_IMAGES, MOST_IMAGES))
    winners, truth = logits(shown).argmax(dim=1).numpy(), data.classes[shown]
    evidence = f"{counted(len(shown), 'labelled image')} {origin}"

    def hits(members: Tensor) -> np.ndarray:
        return np.asarray(members.numpy()[truth, winners])

    best, *rivals = sorted(match.orders, key=lambda members: -hits(members).sum())
    confusion = 0.5 * best.numpy()  # a class stays with its output unless an image says otherwise
    np.add.at(confusion, (truth, winners), 1)
    fitted = torch.eye(len(best), dtype=torch.bool)[optimize.linear_sum_assignment(confusion, maximize=True)[1]]
    moved = (fitted != best).any(dim=1).numpy()[truth]
    advice = "Give --classes a file with the class of each output, one on each line."
    if _luck(hits(fitted), hits(best)) < CLEAR and hits(fitted)[moved].mean() > 2 / 3:
        raise CompogenError(
            f"The model's outputs have no names, and by {evidence} they are in no usual order. They seem to be "
            f"{in_order(fitted, data.names)}. {advice}"
        )
    for rival in (one for one in rivals if _luck(hits(best), hits(one)) > 0.05):
        raise CompogenError(
            f"The model's outputs have no names, and {evidence} cannot tell whether they are "
            f"{in_order(best, data.names)} or {in_order(rival, data.names)}. {advice}"
        )
    note = f"The model's outputs have no names, and are taken as {in_order(best, data.names)}"
    return Match(best, note + f", which was decided by {evidence}" * bool(rivals) + ".")
