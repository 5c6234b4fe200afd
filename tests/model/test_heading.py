import numpy as np
import tensorflow as tf

from rretina.model.heading import compute_heading_loss, decode_headings


def test_the_loss_teaches_every_heading_and_any_form_of_the_box_decodes_to_it():
    headings = np.float32(np.linspace(-3.1, 3.1, 25))
    values = tf.Variable(tf.zeros((25, 4)))
    np.testing.assert_allclose(compute_heading_loss(values, headings), np.log(4), rtol=1e-6)
    for _ in range(5):
        with tf.GradientTape() as tape:
            loss = compute_heading_loss(values, headings)
        values.assign_sub(tape.gradient(loss, values))
    for turn in 0, np.pi / 2:
        angles = (headings + turn + np.pi / 2) % np.pi - np.pi / 2
        np.testing.assert_allclose(
            decode_headings(values, np.pad(angles[:, None], ((0, 0), (4, 0)))), headings, atol=1e-5
        )


def test_doubt_about_the_bow_does_not_turn_a_ship_sideways():
    unsure = tf.constant([[-0.1, 0.5, 2.0, 0.0]])
    np.testing.assert_allclose(np.abs(decode_headings(unsure, tf.constant([[0.0, 0, 40, 10, 0]]))), np.pi, rtol=1e-6)
