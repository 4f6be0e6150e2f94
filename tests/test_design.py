import numpy as np
import pandas as pd
import pytest

import nlj

ABC = ["A", "B", "C"]


def formulas(nodes, edges, background="", link=""):
    return [f"{node} ~ 1{background}" + "".join(f" + {a}{link}" for a, b in edges if b == node) for node in nodes]


def by_setting(records):
    settings = records.filter(like="do_").astype(float).fillna(-1)
    return records.information.groupby([settings[name] for name in sorted(settings)]).first()


def test_nussenbaums_problems_have_the_authors_gains(shared):
    problems = pd.read_csv(shared / "data/human/nussenbaum_2020_problems.csv")
    assert len(problems) == 40
    for problem in problems.to_dict("records"):
        nodes = list("ABCD"[: problem["nodes"]])
        rivals = (
            [edge.split(">") for edge in problem[key].split() if edge != "none"] for key in ("graph_1", "graph_2")
        )
        records = nlj.design([formulas(nodes, edges, "{0}", "{0.8}") for edges in rivals], most=1)
        gains = np.array([records.information[records[f"do_{node}"] == 1].item() for node in nodes])
        assert gains / gains.sum() == pytest.approx([problem[f"eig_{node}"] for node in nodes], abs=1e-7)
