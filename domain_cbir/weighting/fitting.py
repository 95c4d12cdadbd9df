"""`fit`: one search on all the items given, for programs that hold out their own."""

from domain_cbir.domains.base import Domain
from domain_cbir.errors import CbirError
from domain_cbir.ranking.layers import features_of
from domain_cbir.results import Progress
from domain_cbir.runs import Fit
from domain_cbir.store.database import Store
from domain_cbir.weighting import profiles
from domain_cbir.weighting.experiment import bench_of
from domain_cbir.weighting.methods import methods_for
from domain_cbir.weighting.methods.layers import Diffusion, Project
from domain_cbir.weighting.recipe import Recipe
from domain_cbir.weighting.search import Search, seed_for


def fit(
    store: Store,
    domain: Domain,
    recipe: Recipe,
    start_name: str | None,
    ids: set[int] | None,
    rivals: bool,
    progress: Progress,
) -> Fit:
    start = features_of(profiles.find(store, start_name).profile)
    method = next(iter(methods_for(recipe, start).values()))
    if method in (Project, Diffusion):
        raise CbirError(f"What {recipe.method} learns cannot be written as a list of features. Use `tune`.")
    bench, _ = bench_of(store, domain, ids, recipe.seed)
    bench.provide([start], progress)
    budget = recipe.budget or method.budget
    search = Search(
        recipe.optimizer, recipe.optimizer_settings, budget, seed_for(recipe.seed, 0), progress=progress
    )
    learned = method(bench, recipe, progress).lesson(bench.items, start)(search)
    others = learned.rivals() if rivals and not search.interrupted else {}
    search.pass_on_interruption()
    return Fit(
        str(learned.profile),
        search.fitness,
        search.history("tuned", 0),
        {name: str(one) for name, one in others.items()},
    )
