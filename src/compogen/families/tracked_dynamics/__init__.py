"""A world model for real video: dynamics on tracked objects, beside a contrastive one on the same frozen features."""
