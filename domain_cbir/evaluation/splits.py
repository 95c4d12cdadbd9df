"""Samples and folds. A fold never parts a group."""

import numpy as np

from domain_cbir.evaluation.labelled import Labelled

TRAINED, UNSEEN = -1, -2  # in place of a fold: always learned from; not dealt yet
FOLDS = 5
MOST_TO_CROSS_VALIDATE = 1500
HELD_OUT_SHARE = 0.3
_LEAST_OF_A_LABEL = 10


def sample(items: Labelled, most: int, seed: int) -> np.ndarray:
    """Rising places of up to `most` items. Labels are left out whole before any is thinned to a few."""
    if len(items) <= most:
        return np.arange(len(items))
    order = np.random.default_rng(seed).permutation(len(items))
    sizes = np.bincount(items.labels)
    within = _rank_within(items.labels[order])
    quota = np.maximum(sizes * most // len(items), min(_LEAST_OF_A_LABEL, most // 2))
    wanted = order[within < quota[items.labels[order]]]
    # A label that one group has gives no query, so it is the first to go.
    turn = np.random.default_rng(seed).random(len(sizes))
    turn[items.shared_labels()] -= 1
    return np.sort(wanted[np.argsort(turn[items.labels[wanted]], kind="stable")[:most]])


def deal(items: Labelled, known: np.ndarray, seed: int, *, once: bool = False) -> np.ndarray:
    """Each item's fold. `known` has those that are settled already, and `UNSEEN` for the rest.

    Many items, or `once`, give the single fold 0. Groups are dealt label by label, so folds are alike.
    """
    groups, first = np.unique(items.groups[known == UNSEEN], return_index=True)
    labels = items.labels[known == UNSEEN][first]
    order = np.lexsort((np.random.default_rng(seed).random(len(groups)), labels))
    turns, taken = np.arange(len(groups)), np.unique(known[known >= 0])
    fold_of_group = np.full(items.groups.max() + 1, TRAINED)
    if len(taken) > 1 or not (len(taken) or once or len(items) > MOST_TO_CROSS_VALIDATE):
        choices = taken if len(taken) else np.arange(FOLDS)
        fold_of_group[groups[order]] = choices[_turns(labels[order]) % len(choices)]
    else:
        wanted = HELD_OUT_SHARE * len(items) - np.count_nonzero(known >= 0)
        share = np.clip(wanted / max(int((known == UNSEEN).sum()), 1), 0, 1)
        held_out = np.ceil((turns + 1) * share) > np.ceil(turns * share)
        fold_of_group[groups[order[held_out]]] = taken[0] if len(taken) else 0
    folds = np.where(known == UNSEEN, fold_of_group[items.groups], known)
    return np.where(folds == folds[folds >= 0].min(initial=FOLDS), folds, TRAINED) if once else folds


def _turns(labels: np.ndarray) -> np.ndarray:
    """Each group's turn in the deal. A rare label's go in twos, so that each has a like in its fold."""
    rank, count = _rank_within(labels), np.bincount(labels)[labels]
    joins = (count >= 4) & (count < 2 * FOLDS) & ((rank % 2 == 1) | (rank == count - 1))
    return np.cumsum(~joins) - 1


def _rank_within(labels: np.ndarray) -> np.ndarray:
    """For each entry, how many earlier ones have its label."""
    order = np.argsort(labels, kind="stable")
    ranks = np.empty(len(labels), np.intp)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks
