"""Figures say what their tables say."""

import numpy as np
import pandas as pd

from brainnb import build_tokenizer, fsaverage5
from brainnb.predictors.registry import MODELS
from brainnb.viz.foundation import subjects_figure
from brainnb.viz.surfaces import patches_figure
from brainnb.viz.theme import line_styles


def test_all_models_together_have_lines_of_their_own():
    assert len({str(line) for line in line_styles(MODELS).values()}) == len(MODELS)


def test_each_condition_has_its_own_line_of_chance():
    table = pd.DataFrame({"condition": ["short film", "long film"], "chance": [0.5, 0.1]})
    figure = subjects_figure(
        table.assign(model="mamba", subject="a", accuracy=0.5), "", "condition"
    )
    assert figure.layout.xaxis.categoryarray == ("short film", "long film")
    assert [(s.x0, s.x1, s.y0) for s in figure.layout.shapes] == [(0, 0.5, 0.5), (0.5, 1, 0.1)]


def test_a_triangle_is_labelled_with_the_token_that_colours_it():
    meshes, space = fsaverage5()
    left = patches_figure(build_tokenizer(meshes, space, cortical=10), meshes).data[0]
    assert len(left.customdata) == len(left.i)
    pairs = np.unique(np.column_stack([left.customdata, left.intensity]), axis=0)
    assert pairs[:, 0].tolist() == [0, 1, 2, 3, 4, 5]
