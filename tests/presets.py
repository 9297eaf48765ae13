from compogen.registry import BUILT_IN

IMAGE_PRESETS, VIDEO_PRESETS, PICTURE_PRESETS, REAL_VIDEO_PRESETS = (
    {name: family.preset_config(name) for family in BUILT_IN if family.sees == sees for name in family.presets}
    for sees in ("small images", "small videos", "photos", "real videos")
)
