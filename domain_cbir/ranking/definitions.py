"""Profiles, with or without a layer, from the form in which they are stored and exported."""

from typing import Any

from domain_cbir.errors import CbirError
from domain_cbir.features.profile import Profile
from domain_cbir.ranking.graph import Graph
from domain_cbir.ranking.layers import LayeredProfile
from domain_cbir.ranking.projection import Projection


def profile_from(data: Any) -> Profile:
    features = Profile.from_data(data)
    for kind in (Projection, Graph):
        if kind.name in data:
            try:
                layer, share = kind.from_data(data[kind.name]), float(data[kind.name]["share"])
                if not 0 <= share <= 1:
                    raise ValueError("its share is not from 0 to 1")
            except (ValueError, KeyError, TypeError) as error:
                raise CbirError(f"Its {kind.name} is damaged ({error}). Export it again.") from error
            return LayeredProfile(features.terms, layer, share)
    return features
