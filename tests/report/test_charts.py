import re

from domain_cbir.report.charts import Dot, dot_chart


def test_names_of_dots_at_one_place_do_not_cover_each_other():
    dots = [Dot(8, 70, False, f"bale {number}") for number in range(5)]
    chart = dot_chart({"31": [*dots, Dot(11, 60, True, "bale 9")]}, "+b", "Rd", least_spans=(4, 10))
    places = {name: place for *place, name in re.findall(r' x="(\S+)" y="(\S+)"[^>]*>bale (\d)<', chart)}
    assert (list(places), len(set(map(tuple, places.values())))) == (["0", "1", "2", "3", "9"], 5)
