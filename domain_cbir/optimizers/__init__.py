"""Population searches that maximise a fitness over the unit cube. They know nothing of images.

A new one is an `Optimizer` subclass and one line here.
"""

# By name, so that `--help` can list them without waiting for NumPy.
OPTIMIZERS = {
    "gsa": "domain_cbir.optimizers.gravitational:GravitationalSearch",
    "pso": "domain_cbir.optimizers.particle_swarm:ParticleSwarm",
    "pso_ring": "domain_cbir.optimizers.particle_swarm:RingSwarm",
    "ga": "domain_cbir.optimizers.genetic:GeneticAlgorithm",
    "cuckoo": "domain_cbir.optimizers.cuckoo:CuckooSearch",
    "fish": "domain_cbir.optimizers.fish_swarm:FishSwarm",
    "fish_plain": "domain_cbir.optimizers.fish_swarm:PlainFishSwarm",
    "random": "domain_cbir.optimizers.random_search:RandomSearch",
}
