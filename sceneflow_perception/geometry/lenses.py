"""Lens models that OpenCV lacks. Each takes ...×3 unit rays to ...×2 coordinates in focal lengths from the centre."""

import numpy as np


def unified(xi: float, k1: float, k2: float, p1: float, p2: float, rays: np.ndarray) -> np.ndarray:
    """Mei and Rives 2007, with radial and tangential distortion."""
    plane = rays[..., :2] / (rays[..., 2:] + xi)
    squared, tangential = (plane**2).sum(-1, keepdims=True), np.array([p2, p1])
    scale = 1 + k1 * squared + k2 * squared**2 + 2 * (plane * tangential).sum(-1, keepdims=True)
    return plane * scale + tangential * squared


def extended_unified(alpha: float, beta: float, rays: np.ndarray) -> np.ndarray:
    """Khomutenko, Garcia and Martinet 2016."""
    across, ahead = rays[..., :2], rays[..., 2:]
    return across / (alpha * np.sqrt(beta * (across**2).sum(-1, keepdims=True) + ahead**2) + (1 - alpha) * ahead)


def double_sphere(xi: float, alpha: float, rays: np.ndarray) -> np.ndarray:
    """Usenko, Demmel and Cremers 2018."""
    return extended_unified(alpha, 1, rays + np.array([0, 0, xi]))


def field_of_view(w: float, rays: np.ndarray) -> np.ndarray:
    """Devernay and Faugeras 2001."""
    plane, w = rays[..., :2] / rays[..., 2:], max(abs(w), 1e-6)
    radius = np.maximum(np.linalg.norm(plane, axis=-1, keepdims=True), 1e-9)
    return plane * np.arctan(2 * np.tan(w / 2) * radius) / (w * radius)
