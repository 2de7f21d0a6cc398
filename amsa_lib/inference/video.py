"""Read video frames as a player shows them, and write a video."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from amsa_lib.errors import AmsaError, require_extra
from amsa_lib.utils.logging import logger, show_progress

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer
    from av.filter import Graph

VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv"}
HDR_TRANSFERS = {16, 18}  # PQ and HLG, in ITU-T H.273
DURATION_TOLERANCE = 0.25  # seconds


def is_video(path: Path) -> bool:
    """A file with another suffix than VIDEO_SUFFIXES is a video if FFmpeg decodes two frames from it."""
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return True
    with suppress(Exception):  # PyAV is not installed, or it rejects the file
        import av

        with av.open(path.absolute()) as container:  # "tty" renders any text file as frames
            return container.format.name != "tty" and len(list(islice(container.decode(video=0), 2))) == 2
    return False


def read_frames(path: Path, fps: float) -> Iterator[tuple[float, Image.Image]]:
    """Yield timestamps in seconds and frames: `fps` per second, or all if the video has fewer."""
    with require_extra("detect", "Reading a video"):
        import av
    graph = None
    start_time = 0.0
    next_interval = 0
    try:
        with av.open(path.absolute()) as container:
            if not container.streams.video:
                raise AmsaError(f"{path} has no video stream.")
            stream = container.streams.video[0]
            frame_count = stream.frames or None
            frames = show_progress(decode_stream(container, stream), path.name, "frame", frame_count)
            for index, frame in enumerate(frames):
                time = index / float(stream.guessed_rate or 25) if frame.time is None else frame.time
                if graph is None:
                    graph = build_display_filter(frame, stream)
                    start_time = time
                interval = math.floor((time - start_time) * fps + 1e-3)
                if interval >= next_interval:
                    next_interval = interval + 1
                    graph.vpush(frame)
                    yield time - start_time, graph.vpull().to_image()
    except av.FFmpegError as error:
        raise AmsaError(f"Cannot read {path} as a video: {error.strerror}. It may be truncated.") from error
    if graph is None:
        raise AmsaError(f"{path} has no decodable frame.")


def decode_stream(container: "InputContainer", stream: "VideoStream") -> Iterator["VideoFrame"]:
    """Yield every decodable frame. Log where a truncated or damaged file ends."""
    import av

    stream.codec_context.thread_type = "AUTO"
    end_time = 0.0
    error_count = 0
    with suppress(av.FFmpegError):  # a demuxer may fail at the truncation
        for packet in container.demux():  # of all streams, as the audio may be the longest
            if packet.size and packet.time_base:
                timestamp = (packet.pts or packet.dts or 0) + (packet.duration or 0)
                end_time = max(end_time, float(timestamp * packet.time_base))
            if packet.size and packet.stream is stream:
                try:
                    frames = stream.decode(packet)
                    yield from frames
                    error_count += sum(frame.is_corrupt for frame in frames)
                except av.FFmpegError:
                    error_count += 1
    with suppress(av.FFmpegError):
        frames = stream.decode(None)  # flushes the decoder
        yield from frames
        error_count += sum(frame.is_corrupt for frame in frames)

    duration = (container.duration or 0) / av.time_base
    size = container.size or 0
    if 0 < end_time < duration - max(DURATION_TOLERANCE, 2 / float(stream.average_rate or 25)):
        logger.warning(f"{container.name} is truncated: it ends at {end_time:.1f} of {duration:.1f} seconds.")
    elif error_count or (container.format.name == "mpegts" and size % 188 and size % 192):
        # These formats state no length, so only an incomplete frame or transport packet shows a truncation.
        logger.warning(f"{container.name} is truncated or damaged: it ends at {end_time:.1f} seconds.")


def build_display_filter(frame: "VideoFrame", stream: "VideoStream") -> "Graph":
    """Return the FFmpeg filters that apply the pixel aspect ratio, tone mapping, rotation and mirroring."""
    import av

    scale = f"{round(frame.width * float(stream.sample_aspect_ratio or 1))}:{frame.height}"
    if frame.color_trc in HDR_TRANSFERS:
        scale += ":out_transfer=bt709:out_primaries=bt709"
    filters = [("scale", scale), ("format", "rgb24")]
    matrix = frame.side_data.get("DISPLAYMATRIX")  # type: ignore[call-overload]
    if matrix:
        a, b, _, c, d, *_ = np.frombuffer(matrix, np.int32).tolist()  # (x, y) -> (ax + cy, bx + dy)
        if abs(b) > abs(a):
            filters.append(("transpose", "cclock_flip"))
            a, d = c, b
        filters += [(name, "") for name, sign in [("hflip", a), ("vflip", d)] if sign < 0]
    graph = av.filter.Graph()
    source = graph.add_buffer(frame, time_base=stream.time_base)
    nodes = [graph.add(name, arguments or None) for name, arguments in filters]
    graph.link_nodes(source, *nodes, graph.add("buffersink")).configure()
    return graph


@contextmanager
def open_video_writer(path: Path) -> Iterator[Callable[[float, Image.Image], None]]:
    """Yield a function `write_frame(seconds, image)` that appends to an H.264 video."""
    with require_extra("detect", "Writing a video"):
        import av
    with av.open(path, "w", format="mp4") as container:
        stream = container.add_stream("h264", options={"preset": "veryfast", "bf": "0"})
        codec = stream.codec_context
        codec.time_base = Fraction(1, 1000)

        def write_frame(seconds: float, image: Image.Image) -> None:
            if not codec.is_open:  # H.264 requires an even width and height
                codec.width, codec.height = (side + side % 2 for side in image.size)
            frame = av.VideoFrame.from_image(image)
            frame.pts = round(1000 * seconds)
            frame.time_base = codec.time_base
            container.mux(stream.encode(frame))

        try:
            yield write_frame
        finally:
            if codec.is_open:
                container.mux(stream.encode())
