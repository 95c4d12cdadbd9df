"""Cuckoo search weighs colour, texture and shape from feedback, on 20 Corel photos a class."""

from domain_cbir import Collection
from workflows.measuring.feedback_user import NO_LEARNING, User, print_round_claims, print_trails
from workflows.papers.study import Study

EACH = 20
COLOUR, TEXTURE = ("hsv_histogram", "colour_moments"), ("glcm", "gabor_amplitude")


def reproduce(study: Study) -> None:
    paths = [
        path for folder in sorted(study.data.glob("corel1000/*/")) for path in sorted(folder.iterdir())[:EACH]
    ]
    collection = Collection.at(study.work / "method4.db", "photo")
    collection.index(paths, label_from_folder=True, features="method4")
    user = User.of(collection)
    asked = user.queries(study.size(len(paths)))
    trails = {
        name: [user.session(query, name) for query in asked] for name in ("cuckoo", "ga", "pso", "auto")
    }
    for name, features in {"fixed weights": (), "colour only": COLOUR, "texture only": TEXTURE}.items():
        fixed = User.of(
            collection, profile=",".join(f"{one}:distance=euclidean" for one in features) or "default"
        )
        trails[name] = [fixed.session(query, NO_LEARNING) for query in asked]
    print_trails("corel1000, 200 photos", trails)
    print_round_claims("cuckoo", [name for name in trails if name not in ("cuckoo", "auto")], trails, asked)
