"""Brain maps put each value in its place, and export with their numbers."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import plotly.graph_objects as go
import pytest
from browser import point_at, wait_for_figures, watched_page

from brainnb import InputError, Regions, Tokenizer, build_tokenizer, fsaverage5
from brainnb.run.figures import figure_numbers, save_figure
from brainnb.run.report import FIGURE, render_report
from brainnb.space.grayordinates import LEFT, Space
from brainnb.space.meshes import read_mesh
from brainnb.viz.maps import map_figure
from brainnb.viz.pictures import draw_brain
from brainnb.viz.views import NO_TOKEN, cortex_views, inflate, slice_views

MARKUP = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def tokenizer():
    tokens = build_tokenizer(*fsaverage5(), cortical=40)
    return replace(tokens, regions=Regions((MARKUP, *tokens.regions.labels[1:])))


@pytest.fixture(scope="module")
def picture(tokenizer):
    return draw_brain(tokenizer)


def numbered_table(regions):
    """The value says which model, interval and region it belongs to."""
    index = pd.MultiIndex.from_product(
        [["a", "b"], ["1", "32"], regions.labels], names=["model", "refresh", "region"]
    )
    return index.to_frame(index=False).assign(
        r=index.codes[0] * 1000.0 + index.codes[1] * 100.0 + np.tile(range(len(regions)), 4)
    )


def test_each_view_shows_its_own_side_the_right_way_round(tokenizer):
    centres = tokenizer.encode(tokenizer.coordinates.T).values
    lateral, medial = cortex_views(tokenizer, fsaverage5()[0])
    for view, side, front in zip([*lateral, *medial], [-1, 1, -1, 1], [-1, 1, 1, -1], strict=True):
        rows, columns = (view.tokens >= 0).nonzero()
        x, y, z = centres[:, view.tokens[rows, columns]]
        assert (side * x > 0).all()
        assert (np.abs(x).mean() > 30) == (view in lateral)
        assert front * np.corrcoef(columns, y)[0, 1] > 0.9 and np.corrcoef(rows, z)[0, 1] > 0.8
        assert ((view.tokens == NO_TOKEN).mean() > 0.05) == (view in medial)


def test_sulcal_depth_agrees_with_hcps(real_data):
    from brainnb.space.images import first_map, open_image

    sulc = open_image(real_data / "fslr32k/S1200.sulc_MSMAll.32k_fs_LR.dscalar.nii")
    part, columns = next(sulc.space.spans())
    depth = inflate(
        read_mesh(real_data / "fslr32k/S1200.L.midthickness_MSMAll.32k_fs_LR.surf.gii", LEFT)
    )[1]
    assert np.corrcoef(depth[part.indices], -first_map(sulc)[columns])[0, 1] > 0.8


@pytest.mark.parametrize(
    "axes", [np.eye(3), np.diag([-1, 1, 1]), np.eye(3)[[2, 0, 1]] * [1, -1, 1]]
)
def test_slices_have_the_left_on_the_left_and_the_front_at_the_top(axes):
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = 2 * axes, -9 * axes.sum(axis=1)
    space = Space.of_grid(affine, (10, 10, 10))
    x, y, _ = (points := space.voxel_coordinates()).T
    quadrants = Tokenizer(space, (x > 0) + 2 * (y > 0), Regions.numbered(4), points)
    for view in slice_views(quadrants)[0]:
        assert view.tokens[[0, 0, -1, -1], [0, -1, 0, -1]].tolist() == [0, 1, 2, 3]
    assert len(draw_brain(quadrants).outlines["features"]) == 4


def test_surfaces_of_another_mesh_are_asked_for_or_refused(real_data):
    from brainnb import read_atlas

    atlas = read_atlas(real_data / "schaefer/Schaefer2018_7Networks_200.32k.L.label.gii")
    plain = draw_brain(atlas)
    assert map_figure(atlas.sizes, plain).data[-1].type == "bar" and "32,492" in plain.notes[0]
    with pytest.raises(InputError, match="do not fit"):
        draw_brain(atlas, real_data / "fslr32k/S1200.L.midthickness_MSMAll.32k_fs_LR.surf.gii")


@pytest.mark.parametrize("geometry", [True, False])
def test_the_numbers_of_a_map_are_those_in_view(picture, geometry):
    table = numbered_table(picture.regions)
    shuffled = pd.concat([table[:1], table[1:].sample(frac=1, random_state=0)])
    numbers = figure_numbers(map_figure(shuffled, picture if geometry else picture.regions))
    assert tuple(numbers.label) == picture.regions.labels
    assert numbers.iloc[:, -1].tolist() == list(range(100, 140))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.zeros(3), "there are 2 regions"),
        (pd.Series({"V9": 1.0}), "lacks: V9"),
        (pd.DataFrame({"region": ["V1", "V1"], "r": [1, 2]}), "one `r` for each"),
        (pd.DataFrame({"r": [1, 2]}), "`region` column"),
    ],
)
def test_values_that_do_not_fit_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        map_figure(values, Regions(("V1", "V2")))


def test_the_numbers_of_a_matrix_name_its_cells():
    figure = go.Figure(go.Heatmap(z=np.array([[1, np.nan], [3, 4]]), x=["a", "b"], y=["c", "d"]))
    assert figure_numbers(figure)[["x", "y", "z"]].to_numpy().tolist() == [
        ["a", "c", 1],
        ["a", "d", 3],
        ["b", "d", 4],
    ]


@pytest.mark.browser
def test_a_saved_map_follows_both_sliders_and_shows_markup_as_text(picture, tmp_path):
    figure = map_figure(numbered_table(picture.regions), picture).to_dict()
    notebook = {"cells": [{"cell_type": "code", "outputs": [{"data": {FIGURE: figure}}]}]}
    (tmp_path / "map.html").write_text(render_report(notebook, {"versions": {}, "parameters": {}}))
    with watched_page() as page:
        page.goto((tmp_path / "map.html").as_uri())
        wait_for_figures(page)
        plot = page.locator(".figure")
        for slider, x, expected in [(0, -2, 1100), (1, 2, 1000), (0, 2, 0)]:
            rail = plot.locator(".slider-rail-touch-rect").nth(slider)
            rail.click(position={"x": x % rail.bounding_box()["width"], "y": 10})
            page.wait_for_timeout(300)
            point_at(plot, 0)
            assert plot.locator(".hovertext").text_content() == f"{MARKUP}: {expected}.000"


@pytest.mark.browser
def test_figures_are_saved_with_their_numbers_and_never_replaced(picture, tmp_path):
    figure = map_figure(numbered_table(picture.regions), picture)
    for kind, start in {"svg": b"<svg", "pdf": b"%PDF", "png": b"\x89PNG"}.items():
        save_figure(figure, path := tmp_path / kind / f"map.{kind}")
        assert path.read_bytes().startswith(start)
        assert pd.read_csv(path.with_suffix(".tsv"), sep="\t").z.tolist() == list(range(100, 140))
    svg = (tmp_path / "svg/map.svg").read_text()
    assert (
        len(set(re.findall(r'choroplethlocation"[^>]*fill="([^"]*)"', svg))) > 5
        and "Model: a, H = 32" in svg
    )
    with pytest.raises(InputError, match="would be replaced"):
        save_figure(figure, path)
