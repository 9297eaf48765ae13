"""Importers of videos: C-SWM replay buffers, MOVi shards, folders of frames and video files."""
