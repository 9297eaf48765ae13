"""A dataset's objects on each other's backgrounds: for the audit, the repair, and users' own training."""
