"""The assignment rules by brute force, on the whole anchors x objects matrix."""

import numpy as np

from rretina import geometry

TIE = 1e-6


def _inside(points, box):
    local = ((points[:, 0] - box[0]) + 1j * (points[:, 1] - box[1])) * np.exp(-1j * box[4])
    return (abs(local.real) < box[2] / 2) & (abs(local.imag) < box[3] / 2)


def _best(iou, distance, allowed):
    tied = np.flatnonzero(allowed & (iou >= iou[allowed].max() - TIE))
    return tied[distance[tied].argmin()]


def _nearest_claims(cfg, anchors, box, iou, distance):
    candidates, start, shapes = [], 0, cfg.anchors.per_cell
    for stride in cfg.model.strides:
        stop = start + int(np.ceil(cfg.input_size / stride)) ** 2 * shapes
        candidates += list(start + np.argsort(distance[start:stop], kind="stable")[: cfg.assigner.candidates * shapes])
        start = stop
    claims = np.zeros(len(anchors), bool)
    claims[candidates] = True
    if cfg.assigner.method == "task_aligned":
        widened = [*box[:2], *np.maximum(box[2:4], 1.5 * cfg.model.strides[0]), box[4]]
        return claims & (iou > 0) & _inside(anchors, widened)
    threshold = iou[candidates].mean() + (iou[candidates].std(ddof=1) if len(candidates) > 1 else 0)
    return claims & (iou >= threshold - 1e-9) & (iou > 0) & _inside(anchors, box)


def dense_matches(cfg, anchors, boxes, ignore):
    anchors, rules = anchors.astype(float), cfg.assigner
    iou = geometry.iou(boxes, anchors)
    distance = (anchors[:, 0] - boxes[:, :1]) ** 2 + (anchors[:, 1] - boxes[:, 1:2]) ** 2
    overlapping = (iou > 0).any(axis=1)
    objects, regions = np.flatnonzero(overlapping & ~ignore), np.flatnonzero(overlapping & ignore)

    matches, claims = np.full(len(anchors), -1), np.zeros(iou.shape, bool)
    for row in objects:
        if rules.method != "max_iou":
            claims[row] = _nearest_claims(cfg, anchors, boxes[row], iou[row], distance[row])
        else:
            claims[row] = iou[row] >= rules.positive_iou
            matches[iou[row] >= rules.negative_iou] = -2
    for anchor in np.flatnonzero(claims.any(axis=0)):
        matches[anchor] = _best(iou[:, anchor], distance[:, anchor], claims[:, anchor])

    for row in regions:
        on_region = _inside(anchors, boxes[row]) | (iou[row] >= rules.negative_iou)
        on_region[_best(iou[row], distance[row], iou[row] > 0)] = True
        held_iou = iou[matches.clip(0), np.arange(len(anchors))]
        matches[on_region & ((matches < 0) | (iou[row] > held_iou + TIE))] = -2

    for row in objects:
        held = np.bincount(matches[matches >= 0], minlength=len(boxes))
        allowed = (iou[row] > 0) & ((matches < 0) | (held[matches.clip(0)] > 1))
        if held[row] == 0 and allowed.any():
            matches[_best(iou[row], distance[row], allowed)] = row
    return matches
