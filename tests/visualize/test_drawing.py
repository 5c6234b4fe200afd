import numpy as np

from rretina.visualize.drawing import draw_polygons, get_class_colour

SQUARE = np.array([[[20.5, 20.5], [120.5, 20.5], [120.5, 120.5], [20.5, 120.5]]])
GREY = np.full((200, 300, 3), 128, np.uint8)


def test_an_outline_lies_on_its_polygon_and_the_legend_hides_nothing():
    picture = draw_polygons(GREY, SQUARE, [1], ["ship", "plane"])
    assert tuple(picture[20, 70]) == tuple(picture[70, 120]) == get_class_colour(1)
    assert (picture[26:115, 26:115] == 128).all() and (picture[126:200] == 128).all()
    assert (picture[200:] == get_class_colour(1)).all(axis=2).any()
    assert not (picture == get_class_colour(0)).all(axis=2).any()
    assert (GREY == 128).all()


def test_scores_are_written_only_where_there_is_room():
    def has_text(polygons):
        return (draw_polygons(GREY, polygons, [0], ["a"], [0.9]) != draw_polygons(GREY, polygons, [0], ["a"])).any()

    assert has_text(SQUARE) and not has_text(SQUARE / 2)


def test_a_large_objects_score_is_not_written_over_a_small_one():
    harbour_and_ship = np.concatenate([SQUARE, SQUARE / 10 + 63])
    with_scores, without = (draw_polygons(GREY, harbour_and_ship, [0, 1], "ab", scores) for scores in ([1, 1], None))
    assert np.array_equal(with_scores, without)


def test_names_in_any_script_give_different_legends():
    names = ["\u8239", "\u6e2f", "$x^{\n"]
    assert len({draw_polygons(GREY, SQUARE, [0], [name]).tobytes() for name in names}) == 3


def test_extremes():
    assert np.array_equal(draw_polygons(GREY, np.zeros((0, 4, 2)), [], ["a"], []), GREY)
    assert draw_polygons(GREY[:1, :1], SQUARE * 1e9, [0], ["a"], [0.5]).shape[1:] == (1, 3)
    assert len({get_class_colour(label) for label in range(100)}) == 100
