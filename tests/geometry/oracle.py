"""Shapely's answers, and seeded pairs of the kinds that other libraries get wrong."""

import numpy as np
import shapely


def corners(boxes):
    """Written apart from the product's, with complex numbers."""
    x, y, w, h, angle = np.asarray(boxes, float).T[:, :, None]
    points = x + 1j * y + (w * [-1, 1, 1, -1] + 1j * h * [-1, -1, 1, 1]) / 2 * np.exp(1j * angle)
    return np.stack([points.real, points.imag], axis=-1)


def shape_iou(a, b):
    shared = shapely.area(shapely.intersection(a, b))
    return shared / (shapely.area(a) + shapely.area(b) - shared)


def paired_iou(a, b):
    """In the frame of `a`, stretched to a unit square: IoU is unchanged, and shapely keeps its precision."""
    a, b = np.array(a, float), np.array(b, float)
    offset = ((b[:, 0] - a[:, 0]) + 1j * (b[:, 1] - a[:, 1])) * np.exp(-1j * a[:, 4])
    moved = np.stack([offset.real, offset.imag, b[:, 2], b[:, 3], b[:, 4] - a[:, 4]], axis=1)
    stretched = shapely.polygons(corners(moved) / a[:, None, 2:4])
    shared = shapely.area(shapely.intersection(shapely.box(-0.5, -0.5, 0.5, 0.5), stretched))
    return shared / (1 + moved[:, 2] * moved[:, 3] / (a[:, 2] * a[:, 3]) - shared)


def greedy_nms(overlaps, scores, threshold, labels):
    kept = []
    for row in sorted(range(len(scores)), key=lambda row: -scores[row]):
        if not ((overlaps[row, kept] > threshold) & (labels[kept] == labels[row])).any():
            kept.append(row)
    return kept


def random_boxes(random, count, extent=100, sides=(5, 80)):
    return random.uniform((0, 0, sides[0], sides[0], -7), (extent, extent, sides[1], sides[1], 7), (count, 5))


def shifted(boxes, along_w, along_h):
    offset = (along_w + 1j * along_h) * np.exp(1j * boxes[:, 4])
    return boxes + np.pad(np.stack([offset.real, offset.imag], axis=1), ((0, 0), (0, 3)))


def hard_pairs(seed, count=400):
    """{kind: (a [count,5], b [count,5])}."""
    random = np.random.default_rng(seed)
    a, other = random_boxes(random, count), random_boxes(random, count)
    share = random.uniform(0.05, 0.95, count)
    ones = np.ones(count)

    def resized(boxes, w, h):
        return boxes * np.stack([ones, ones, w * ones, h * ones, ones], axis=1)

    def tiny(*shape):
        return random.normal(size=shape) * 10 ** random.uniform(-15, -3, shape)

    needle = resized(a, 10 ** random.uniform(0, 2, count), 1)
    needle[:, 3] = needle[:, 2] / 10 ** random.uniform(4, 8, count)
    near_needle = shifted(needle, share * needle[:, 2] / 2, (1 - share) * needle[:, 3])
    near_needle[:, 4] += random.normal(size=count) * needle[:, 3] / needle[:, 2]
    far = np.pad(random.uniform(-1e7, 1e7, (count, 2)), ((0, 0), (0, 3)))
    small = np.array([1e-3, 1e-3, 1e-3, 1e-3, 1])
    lattice = [random.integers((0, 0, 1, 1, -4), (5, 5, 7, 7, 5), (count, 5)) * (1, 1, 1, 1, np.pi / 4) for _ in "ab"]
    return {
        "ordinary": (a, other),
        "identical": (a, a.copy()),
        "sides swapped": (a, a[:, [0, 1, 3, 2, 4]] + np.array([0, 0, 0, 0, np.pi / 2])),
        "near twins": (a, a + tiny(count, 5)),
        "shared edge": (a, shifted(a, a[:, 2], share * a[:, 3])),
        "collinear edges": (a, shifted(a, share * a[:, 2], 0)),
        "nested": (a, resized(a, share, share[::-1])),
        "nested against an edge": (a, shifted(resized(a, share, 1), (1 - share) * a[:, 2] / 2, 0)),
        "hair-thin": (other, resized(a, 10, 1e-7)),
        "aspect ratios to 1e8": (needle, near_needle),
        "identical needles": (needle, needle.copy()),
        "sub-pixel": (a * small, other * small),
        "far from the origin": (a + far, other + far),
        "far and sub-pixel": (a * small + far, other * small + far),
        "far needles": (needle + far, near_needle + far),
        "lattice": tuple(lattice),
    }
