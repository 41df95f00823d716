"""Motion-adaptive temporal denoising, which stops the edges of a video from flickering.

Each pixel is replaced by its running mean for as long as noise explains its deviation from that mean. The
mean restarts where there is motion. While the camera moves, frames pass through unchanged. Intensities in
this module are grey levels from 0 to 255.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from statistics import median

import cv2
import numpy as np

_MAX_AVERAGED_FRAMES = 64  # limited, so that the mean follows slow changes of illumination
# Any change can flip a faint edge, so the output is updated only at these sample counts, and after drift.
_UPDATE_SAMPLE_COUNTS = (1, 3, 12, 48)
_MAX_DRIFT_LEVELS = 2.0
# Bounds on the noise after smoothing. Block artefacts of codecs are about as strong as the lower bound.
_MIN_NOISE_SIGMA, _MAX_NOISE_SIGMA = 0.9, 6.0
_NOISE_HISTORY_FRAMES = 9  # the median over these ignores a scene cut
_TREND_WEIGHT = 0.4  # of the newest frame in the exponential moving average of the residual
# Motion thresholds, as multiples of the noise variance.
_WINDOW_VARIANCE_RATIO, _PIXEL_VARIANCE_RATIO = 5.0, 30.0
_SMOOTHING_AREA_PIXELS = 4 * np.pi  # the effective area of the Gaussian kernel of `_smooth_image`
_WINDOW_SIZE = (7, 7)
_MOTION_GRID_SIZE = 4  # tiles along each axis, for estimating camera motion
_MIN_SHIFT_PIXELS = 0.03
_MIN_SHIFT_STANDARD_ERRORS = 3.0
_MIN_STATIC_FRAMES = 8  # after camera motion, before denoising resumes


def denoise_frames(frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield a denoised frame of the same shape and dtype for each uint8 or float32 frame."""
    denoiser = None
    for frame in frames:
        scale = 1 if frame.dtype == np.uint8 else 255
        levels = np.multiply(frame, scale, dtype=np.float32)
        if denoiser is None or denoiser.mean.shape != frame.shape:
            denoiser = _TemporalDenoiser(levels)
        else:
            denoiser.add_frame(levels)
            if denoiser.static_frame_count >= _MIN_STATIC_FRAMES:
                frame = cv2.convertScaleAbs(denoiser.output) if scale == 1 else denoiser.output / scale
        yield frame


class _TemporalDenoiser:
    def __init__(self, first_frame: np.ndarray) -> None:
        self.mean = first_frame
        self.output = first_frame.copy()
        self.trend = np.zeros_like(first_frame)
        self.sample_counts = np.ones(first_frame.shape[:2], np.float32)
        self.noise_variances = deque[float](maxlen=_NOISE_HISTORY_FRAMES)
        self.static_frame_count = _MIN_STATIC_FRAMES

    def add_frame(self, frame: np.ndarray) -> None:
        residual = frame - self.mean
        # A mean of few samples is noisy itself. This factor equalises the variance of the residual.
        noise_scale = np.sqrt(self.sample_counts / (self.sample_counts + 1))
        motion_mask = self._detect_local_motion(residual * self._expand_channels(noise_scale))
        self.static_frame_count += 1
        reference = _smooth_image(_average_channels(frame + self.mean) / 2)
        if _has_camera_moved(reference, _smooth_image(_average_channels(residual))):
            motion_mask[:] = True
            self.static_frame_count = 0

        self.sample_counts = np.minimum(self.sample_counts + 1, _MAX_AVERAGED_FRAMES)
        self.sample_counts[motion_mask] = 1
        self.trend[motion_mask] = 0
        self.mean += residual / self._expand_channels(self.sample_counts)
        has_drifted = _average_channels(cv2.absdiff(self.mean, self.output)) > _MAX_DRIFT_LEVELS
        update_mask = np.isin(self.sample_counts, _UPDATE_SAMPLE_COUNTS)
        update_mask |= (self.sample_counts == _MAX_AVERAGED_FRAMES) & has_drifted
        cv2.copyTo(self.mean, update_mask.view(np.uint8), self.output)

    def _detect_local_motion(self, residual: np.ndarray) -> np.ndarray:
        """Return a mask of faint persistent changes in a window, and of strong changes in single pixels."""
        smoothed = _smooth_image(residual)
        self.noise_variances.append(_estimate_noise_variance(smoothed))
        variance = max(median(self.noise_variances), _MIN_NOISE_SIGMA**2)
        cv2.accumulateWeighted(smoothed, self.trend, _TREND_WEIGHT)
        trend_variance = variance * _TREND_WEIGHT / (2 - _TREND_WEIGHT)
        mask = (
            cv2.blur(_average_channels(self.trend**2), _WINDOW_SIZE) > _WINDOW_VARIANCE_RATIO * trend_variance
        )
        mask |= _average_channels(residual**2) > _PIXEL_VARIANCE_RATIO * variance * _SMOOTHING_AREA_PIXELS
        return cv2.dilate(mask.view(np.uint8), np.ones(_WINDOW_SIZE, np.uint8)).view(bool)

    def _expand_channels(self, plane: np.ndarray) -> np.ndarray:
        return plane if self.mean.ndim == 2 else cv2.merge([plane] * 3)


def _smooth_image(values: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(values, (5, 5), 1)


def _average_channels(values: np.ndarray) -> np.ndarray:
    return values if values.ndim == 2 else cv2.transform(values, np.full((1, 3), 1 / 3))


def _estimate_noise_variance(residual: np.ndarray) -> float:
    """Return the median local variance, which a change of illumination does not affect."""
    mean_squares, means = (cv2.blur(values, _WINDOW_SIZE)[::4, ::4] for values in (residual**2, residual))
    return min(float(np.median(_average_channels(mean_squares - means**2))), _MAX_NOISE_SIGMA**2)


def _has_camera_moved(image: np.ndarray, residual: np.ndarray) -> bool:
    """Return whether most textured tiles have a significant shift, by Lucas-Kanade optical flow.

    A subpixel shift is below the noise at each pixel, but it correlates with the image gradient.
    """
    dx, dy = (cv2.Sobel(image, -1, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
    # The tile means of the products of the x, y and temporal derivatives.
    xx, xy, yy, xt, yt, tt = (
        cv2.resize(a * b, (_MOTION_GRID_SIZE, _MOTION_GRID_SIZE), interpolation=cv2.INTER_AREA).astype(float)
        for a, b in ((dx, dx), (dx, dy), (dy, dy), (dx, residual), (dy, residual), (residual, residual))
    )
    xx, yy = xx + 1e-3, yy + 1e-3  # regularisation gives a uniform tile a shift of 0
    shift_x, shift_y = np.array([yy * xt - xy * yt, xx * yt - xy * xt]) / (xx * yy - xy**2)
    explained_variance = shift_x * xt + shift_y * yt
    sample_count = image.size / _MOTION_GRID_SIZE**2 / _SMOOTHING_AREA_PIXELS
    is_significant = explained_variance * sample_count > _MIN_SHIFT_STANDARD_ERRORS**2 * (
        tt - explained_variance
    )
    has_moved = is_significant & (np.hypot(shift_x, shift_y) > _MIN_SHIFT_PIXELS)
    is_static = ~has_moved & (xx + yy > tt)  # a tile without texture counts as neither
    return bool(has_moved.sum() >= max(is_static.sum(), _MOTION_GRID_SIZE))
