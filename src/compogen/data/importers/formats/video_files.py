"""Reads video files: movies and GIFs."""

from collections.abc import Iterator
from functools import partial

from compogen.data.importers.listing import read_each, say_left_out
from compogen.data.importers.request import ImportRequest
from compogen.data.io.images import natural_key
from compogen.data.video.recording import Recording, VideoFrame, VideoSet
from compogen.data.video.streams import Video, is_gif, is_video_file, open_video

KIND, FILES = "videos", "video files"
owns = is_video_file


def _frames(video: Video) -> Iterator[VideoFrame]:
    return (VideoFrame((moment.picture,), time=moment.time) for moment in video)


def claims(request: ImportRequest) -> bool:
    return request.holds(FILES) or (request.kind == KIND and request.path.is_file() and is_gif(request.path))


def read(request: ImportRequest) -> VideoSet:
    # A damaged GIF looks like a still one, and is read too so that it gets its own message.
    stills = [folder / name for folder, names in request.survey.stills.items() for name in names]
    paths = [request.path] if request.path.is_file() else [*request.survey.only(FILES), *filter(is_gif, stills)]
    say_left_out([file for file in stills if not is_gif(file)], "beside the videos (--kind images reads those)")
    videos = read_each(sorted(paths, key=natural_key), open_video, "video", request.skip_unreadable).values()
    recordings = [Recording(one.path, partial(_frames, one), length=one.length, rate=one.rate) for one in videos]
    return VideoSet(FILES, recordings, keeps_photos=None, keeps_videos_whole=False)
