# %% [markdown]
# # Audit and repair a classifier
#
# This notebook tests whether a classifier leans on a shortcut, and then repairs it from class labels alone.
#
# Set `PHOTOS` to the pictures that it was trained on, in class folders or with a `labels.csv`. Set `MODEL` to its Hub
# name, its folder, an `.onnx` file, or `(module, transform, class names)`.

# %%
from pathlib import Path

from IPython.display import display

import compogen
from compogen.data import Dataset, import_dataset

# %% tags=["parameters"]
PHOTOS = "photos"
MODEL = "my-classifier"
OUT = "runs/classifier"  # the dataset, the audit and the repair are written here
BACKBONE = "facebook/dinov2-with-registers-small"  # finds the objects
MASKS = "found"  # or "own", for data with masks
SCENES = 1200

# %%
folder = Path(OUT) / "data"
data = Dataset(folder) if folder.exists() else import_dataset(PHOTOS, folder)
cutting = {"backbone": BACKBONE, "masks": MASKS}

# %% [markdown]
# ## Look at the scenes first
#
# Backgrounds are tested and mended by moving objects to other pictures. That fails if the objects are badly cut out
# here. `ReplayedPictures` is also a torch dataset, for a training loop of your own.

# %%
scenes = compogen.ReplayedPictures(data, lambda picture: picture, train_images=60, **cutting)
for index in range(3):
    picture, label = scenes[index]
    print(scenes.classes[label])
    display(picture)

# %% [markdown]
# ## Audit it
#
# Each pattern that comes with some classes is moved in held-out images, beside a control edit.

# %%
(audit,) = compogen.audit(MODEL, data, Path(OUT) / "audit", role="classifier", settings=cutting)
print(audit.verdict)
print(f"Open {Path(OUT) / 'audit' / 'report.html'} to see where each shortcut lies.")

# %% [markdown]
# ## Repair it
#
# Your own model is not changed. If it leans on nothing, the run holds a copy of the original.

# %%
done = compogen.repair(MODEL, data, Path(OUT) / "repair", settings=cutting | {"scenes": SCENES})
print(done.verdict)
for score in done.scores:
    if (score.split, score.metric) == ("test", "accuracy/balanced"):
        print(f"{score.method:14}{score.value:.3f}")

# %% [markdown]
# ## Use it
#
# These lines load the repaired model without compogen.

# %%
print(done.loading)
