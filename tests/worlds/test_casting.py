import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compogen.data.splits.combinations import AXES, count_cells, shows_any
from compogen.support.errors import CompogenError
from compogen.worlds.layouts import LAYOUTS
from compogen.worlds.scenes import Catalogue, cast_scenes


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(list(AXES)),
    st.sampled_from([layout.counts for layout in LAYOUTS.values()]),
    *(st.integers(*bounds) for bounds in [(2, 9), (2, 4), (2, 5), (0, 30)]),
)
def test_every_size_from_the_stated_least_has_a_valid_split(by, counts, objects, textures, backgrounds, extra):
    names = ("plain", *"abcdefghi")
    catalogue = Catalogue(
        *np.indices((objects, textures)).reshape(2, -1), names[:objects], names[:textures], names[:backgrounds], counts
    )
    rng = np.random.default_rng(extra)
    with pytest.raises(CompogenError) as refusal:
        cast_scenes(catalogue, 5, by, rng)
    size = int(re.search(r"--size (\d+)", str(refusal.value))[1]) + extra
    cast = cast_scenes(catalogue, size, by, rng)

    labels, train = catalogue.labels(cast.scenes), cast.splits["train"]
    assert all(map(len, cast.splits.values())) and sorted(np.concatenate(list(cast.splits.values()))) == [*range(size)]
    for values, count in ((labels.objects, objects), (labels.textures, textures), (labels.background, backgrounds)):
        assert set(values[train].ravel()) - {-1} == set(range(count))
    is_new = shows_any(labels, AXES[by], count_cells(labels, AXES[by], train) == 0)
    assert np.array_equal(np.flatnonzero(is_new), cast.splits["ood"])
