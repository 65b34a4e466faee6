"""Texts, lines and arrows that stay legible over any picture."""

import cv2
import numpy as np

WHITE = (255, 255, 255)

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_MARGIN = 3  # pixels around a text

Box = tuple[int, int, int, int]  # left, top, right and bottom


def draw_arrow(picture: np.ndarray, start: np.ndarray, tip: np.ndarray, scale: float) -> None:
    """White with a black edge, in place."""
    if (length := float(np.linalg.norm(tip - start))) >= 4:
        start, tip, head = np.rint(start).astype(int), np.rint(tip).astype(int), min(0.4, 24 * scale / length)
        for color, thickness in (((0, 0, 0), 8), ((255, 255, 255), 4)):
            width = round(thickness * scale)
            cv2.arrowedLine(picture, start.tolist(), tip.tolist(), color, width, cv2.LINE_AA, tipLength=head)


def draw_lines(picture: np.ndarray, lines: np.ndarray, color: tuple[int, int, int], width: int) -> None:
    """N×2×2 pixels, in place."""
    sixteenths = np.rint(16 * lines.clip(-1e6, 1e6)).astype(np.int32)
    cv2.polylines(picture, list(sixteenths), False, color, max(width, 1), cv2.LINE_AA, shift=4)


class Labels:
    """Writes in a picture. A text that would cover an earlier one moves up a line, or else is left out."""

    def __init__(self, picture: np.ndarray) -> None:
        self._picture = picture
        self._taken = np.zeros(picture.shape[:2], bool)

    def add(self, text: str, above: tuple[int, int], color: tuple[int, int, int] = WHITE) -> None:
        box = _label_box(self._picture, text, above)
        higher = _label_box(self._picture, text, (above[0], box[1] + 2))
        for place in (box, higher):
            if not (taken := self._taken[place[1] : place[3], place[0] : place[2]]).any():
                taken[:] = True
                _write(self._picture, text, place, color)
                return


def draw_label(picture: np.ndarray, text: str) -> None:
    """Write in the top left corner, in place."""
    Labels(picture).add(text, above=(0, 0))


def label_picture(text: str, color: tuple[int, int, int]) -> np.ndarray:
    """A label by itself, on black."""
    picture = np.zeros((40, 1200, 3), np.uint8)  # the width sets the text's size
    _write(picture, text, box := _label_box(picture, text, (0, 0)), color)
    return picture[: box[3], : box[2]]


def _label_box(picture: np.ndarray, text: str, above: tuple[int, int]) -> Box:
    """Room for a text just above a pixel, or as near to that as fits."""
    scale = text_scale(picture)
    (width, height), descent = cv2.getTextSize(text, _FONT, scale, 1)
    width, height = width + 2 * _MARGIN, height + descent + 2 * _MARGIN
    left, top = max(0, min(above[0] - width // 2, picture.shape[1] - width)), max(0, above[1] - height - 2)
    return left, top, left + width, top + height


def _write(picture: np.ndarray, text: str, box: Box, color: tuple[int, int, int]) -> None:
    """On the darkened box."""
    (left, top, right, bottom), scale = box, text_scale(picture)
    picture[top:bottom, left:right] //= 8
    baseline = top + _MARGIN + cv2.getTextSize(text, _FONT, scale, 1)[0][1]
    cv2.putText(picture, text, (left + _MARGIN, baseline), _FONT, scale, color, 1, cv2.LINE_AA)


def text_scale(picture: np.ndarray) -> float:
    return max(0.4, picture.shape[1] / 2400)
