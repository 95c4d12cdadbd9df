"""The optimizers by name, and their settings."""

from collections.abc import Mapping

from domain_cbir.errors import CbirError
from domain_cbir.optimizers.base import Optimizer
from domain_cbir.optimizers.cuckoo import CuckooSearch
from domain_cbir.optimizers.fish_swarm import FishSwarm, PlainFishSwarm
from domain_cbir.optimizers.genetic import GeneticAlgorithm
from domain_cbir.optimizers.gravitational import GravitationalSearch
from domain_cbir.optimizers.particle_swarm import ParticleSwarm, RingSwarm
from domain_cbir.optimizers.random_search import RandomSearch
from domain_cbir.optimizers.settings import Range, Setting

OPTIMIZERS: dict[str, type[Optimizer]] = {
    "gsa": GravitationalSearch,
    "pso": ParticleSwarm,
    "pso_ring": RingSwarm,
    "ga": GeneticAlgorithm,
    "cuckoo": CuckooSearch,
    "fish": FishSwarm,
    "fish_plain": PlainFishSwarm,
    "random": RandomSearch,
}
PRESETS = ("default", "published")


def settings_for(
    name: str, preset: str = "default", changes: Mapping[str, float | str] | None = None
) -> dict[str, float]:
    """Every setting of an optimizer: the preset's values, with `changes` (numbers or typed text) on top."""
    known = _settings_of(name)
    if preset not in PRESETS:
        raise CbirError(f"There is no preset {preset!r}. Choose from: {', '.join(PRESETS)}.")
    values = {key: each.published if preset == "published" else each.default for key, each in known.items()}
    for key, value in (changes or {}).items():
        if key not in known:
            raise CbirError(f"The optimizer {name} has no setting {key!r}. Choose from: {', '.join(known)}.")
        values[key] = known[key].checked(f"The {name} setting {key}", value)
    return values


def sweep_ranges(name: str) -> dict[str, Range]:
    """Where a sweep looks for each setting. Both presets lie inside, and every combination is valid."""
    return {key: setting.sweep for key, setting in _settings_of(name).items()}


def _settings_of(name: str) -> dict[str, Setting]:
    if name not in OPTIMIZERS:
        raise CbirError(f"There is no optimizer {name!r}. Choose from: {', '.join(OPTIMIZERS)}.")
    return OPTIMIZERS[name].SETTINGS
