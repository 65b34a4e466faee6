"""Video files as cameras and phones write them."""

from fractions import Fraction

import av


def write_video(path, pictures, times_ms=None, *, codec="libx264", pix_fmt="yuv420p", prepare=None, **options):
    """RGB pictures, by default 0.1 s apart. `prepare` sees the stream before the first frame."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 10, options={"crf": "12", "preset": "veryfast"} | options)
        stream.height, stream.width = pictures[0].shape[:2]
        stream.pix_fmt, unit = pix_fmt, Fraction(1, 1000 if times_ms else 10)
        stream.time_base = stream.codec_context.time_base = unit
        if prepare:
            prepare(stream)
        for time, picture in zip(times_ms or range(len(pictures)), pictures, strict=True):
            frame = av.VideoFrame.from_ndarray(picture.copy(), "rgb24" if picture.ndim == 3 else "gray16le")
            frame.pts, frame.time_base = time, unit
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path
