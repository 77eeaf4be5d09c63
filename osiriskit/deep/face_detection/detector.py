"""Detect faces and their eye landmarks with MTCNN."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch

from osiriskit.arrays import Array
from osiriskit.deep.face_detection.landmarks import Face
from osiriskit.deep.face_detection.mtcnn import MtcnnStage

_STAGE_SCORE_THRESHOLDS = 0.6, 0.7, 0.7
_MIN_SMALL_FACE_SCORE = 0.97
_PYRAMID_SCALE_FACTOR = 0.709
_MIN_FACE_SIZE_PX = 20
_PROPOSAL_WINDOW_PX = 12
_MAX_IMAGE_SIDE_PX = 1280  # sufficient for any face whose iris can be segmented


def detect_faces(stages: Sequence[MtcnnStage], image: Array) -> list[Face]:
    """Return the faces in the RGB uint8 `image`, in order of decreasing score."""
    scale = min(1.0, _MAX_IMAGE_SIDE_PX / max(image.shape))
    if scale * min(image.shape[:2]) < _MIN_FACE_SIZE_PX:
        return []
    image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    boxes = _expand_to_squares(_propose_boxes(stages[0], image))

    scores, box_offsets = _score_boxes(stages[1], image, boxes, 24)
    selected_indices = _suppress_overlapping_boxes(boxes, scores, _STAGE_SCORE_THRESHOLDS[1], 0.7)
    boxes = _expand_to_squares(
        _apply_box_offsets(boxes[selected_indices], box_offsets[selected_indices])
    )

    scores, box_offsets, landmarks = _score_boxes(stages[2], image, boxes, 48)
    sizes = boxes[:, None, 2:] - boxes[:, None, :2]
    eye_centers = boxes[:, None, :2] + landmarks.reshape(-1, 2, 5).transpose(0, 2, 1)[:, :2] * sizes
    boxes = _apply_box_offsets(boxes, box_offsets)
    selected_indices = _suppress_nested_boxes(boxes, scores, _STAGE_SCORE_THRESHOLDS[2], 0.7)
    # Drop small, low-score detections such as badges, which would count as additional faces.
    widths = boxes[:, 2] - boxes[:, 0]
    selected_indices = [
        face_index
        for face_index in selected_indices
        if scores[face_index] > _MIN_SMALL_FACE_SCORE
        or widths[face_index] > widths[selected_indices].max() / 2
    ]
    return [Face(boxes[index] / scale, eye_centers[index] / scale) for index in selected_indices]


def _propose_boxes(stage: MtcnnStage, image: Array) -> Array:
    level_proposals, scale = [], _PROPOSAL_WINDOW_PX / _MIN_FACE_SIZE_PX
    while min(image.shape[:2]) * scale >= _PROPOSAL_WINDOW_PX:
        size = [int(side * scale + 1) for side in image.shape[1::-1]]
        level_image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        scores, box_offsets = (output[0] for output in _run_stage(stage, level_image[None]))
        rows, columns = np.nonzero(scores >= _STAGE_SCORE_THRESHOLDS[0])
        corners = 2 * np.column_stack([columns, rows])
        boxes = np.hstack([corners, corners + _PROPOSAL_WINDOW_PX]) / scale
        proposals = np.column_stack([boxes, box_offsets[:, rows, columns].T, scores[rows, columns]])
        level_proposals.append(
            proposals[_suppress_overlapping_boxes(boxes, proposals[:, 8], 0, 0.5)]
        )
        scale *= _PYRAMID_SCALE_FACTOR
    proposals = np.concatenate(level_proposals)
    proposals = proposals[_suppress_overlapping_boxes(proposals[:, :4], proposals[:, 8], 0, 0.7)]
    return _apply_box_offsets(proposals[:, :4], proposals[:, 4:8])


def _score_boxes(stage: MtcnnStage, image: Array, boxes: Array, crop_side_px: int) -> list[Array]:
    crops = np.zeros((len(boxes), crop_side_px, crop_side_px, 3), np.uint8)
    for crop, (x1, y1, x2, y2) in zip(crops, boxes.tolist(), strict=True):
        unscaled_crop = cv2.warpAffine(
            image,
            np.array([[1, 0, -x1], [0, 1, -y1]]),
            (max(1, round(x2 - x1)), max(1, round(y2 - y1))),
        )
        crop[:] = cv2.resize(
            unscaled_crop, (crop_side_px, crop_side_px), interpolation=cv2.INTER_AREA
        )
    return _run_stage(stage, crops)


def _run_stage(stage: MtcnnStage, images: Array) -> list[Array]:
    inputs = (torch.from_numpy(images).permute(0, 3, 1, 2).float() - 127.5) / 128
    return [output.numpy() for output in stage(inputs)]


def _apply_box_offsets(boxes: Array, box_offsets: Array) -> Array:
    return np.asarray(boxes + box_offsets * np.tile(boxes[:, 2:] - boxes[:, :2], 2))


def _expand_to_squares(boxes: Array) -> Array:
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2
    half_sides = (boxes[:, 2:] - boxes[:, :2]).max(axis=1, keepdims=True) / 2
    return np.hstack([centers - half_sides, centers + half_sides])


def _suppress_overlapping_boxes(
    boxes: Array, scores: Array, min_score: float, max_overlap: float
) -> list[int]:
    """Return the indices that non-maximum suppression by intersection over union keeps."""
    rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()
    return list(cv2.dnn.NMSBoxes(rectangles, scores.tolist(), min_score, max_overlap))


def _suppress_nested_boxes(
    boxes: Array, scores: Array, min_score: float, max_overlap: float
) -> list[int]:
    """Suppress `boxes` by intersection over the smaller area, which OpenCV does not provide."""
    areas, indices = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1), list[int]()
    for index in _suppress_overlapping_boxes(boxes, scores, min_score, max_overlap):
        max_corners = np.minimum(boxes[index, 2:], boxes[indices, 2:])
        intersection_areas = (
            (max_corners - np.maximum(boxes[index, :2], boxes[indices, :2])).clip(0).prod(axis=1)
        )
        if (intersection_areas <= max_overlap * np.minimum(areas[index], areas[indices])).all():
            indices.append(index)
    return indices
