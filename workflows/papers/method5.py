"""The fish swarm weighs 68 values from feedback, on six classes of CT and MR, and on brain tumours."""

from workflows.common.tables import print_table
from workflows.inputs.sets import REGIONS, TUMOURS
from workflows.measuring.feedback_user import NO_LEARNING, User, print_round_claims, print_trails
from workflows.measuring.scoring import Scorer
from workflows.papers.study import Study, print_claims

QUERIES = 100
_SIZES = {"block truncation": 6, "wavelets": 26, "Zernike": 36}
FAMILIES = {
    family: "btc_wavelet_zernike:parts="
    + "/".join(str(int(name == family)) for name, size in _SIZES.items() for _ in range(size))
    for family in _SIZES
}


def reproduce(study: Study) -> None:
    for one in (REGIONS, TUMOURS):
        collection = one.indexed(study.data, study.work / "method5", "method5")
        scorer = Scorer(collection, one.scored)
        scores = {
            name: scorer.by_seed([features])
            for name, features in ({"combined": "method5"} | FAMILIES).items()
        }
        print_table(
            (f"mAP on {one.name}", *scores),
            (
                (label, *(f"{each['map'][:, scorer.labels == label].mean():.3f}" for each in scores.values()))
                for label in sorted(set(scorer.labels))
            ),
        )
        print_claims([("combined", family) for family in FAMILIES], scores, scorer.groups, "map")
        user = User.of(collection, one.scored)
        asked = user.queries(study.size(QUERIES))
        learners = "fish", "fish_plain", "pso", NO_LEARNING, "auto"
        trails = {name: [user.session(query, name) for query in asked] for name in learners}
        print_trails(one.name, trails)
        print_round_claims("fish", learners[1:-1], trails, asked)
