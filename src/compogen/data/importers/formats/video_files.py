"""Reads video files: movies and GIFs."""

from collections.abc import Iterator
from functools import partial

from compogen.data.importers.listing import say_left_out
from compogen.data.importers.request import Request
from compogen.data.io.images import natural_key
from compogen.data.video.recording import Frame, Recording, Source
from compogen.data.video.streams import Video, is_gif, is_video_file, open_video
from compogen.data.video.unreadable import read_each

KIND, FILES = "videos", "video files"
owns = is_video_file


def _frames(video: Video) -> Iterator[Frame]:
    return (Frame((moment.picture,), time=moment.time) for moment in video)


def claims(request: Request) -> bool:
    return request.holds(FILES) or (request.kind == KIND and request.path.is_file() and is_gif(request.path))


def read(request: Request) -> Source:
    # A damaged GIF looks like a still one, and is read too so that it gets its own message.
    stills = [folder / name for folder, names in request.survey.stills.items() for name in names]
    paths = [request.path] if request.path.is_file() else [*request.survey.only(FILES), *filter(is_gif, stills)]
    say_left_out([file for file in stills if not is_gif(file)], "beside the videos (--kind images reads those)")
    videos = read_each(sorted(paths, key=natural_key), open_video, request.skip_unreadable)
    recordings = [Recording(one.path, partial(_frames, one), length=one.length, rate=one.rate) for one in videos]
    return Source(FILES, recordings, keeps_photos=None, keeps_videos_whole=False)
