"""Ours against plain baselines. `docs/performance.md` says what each benchmark measures."""
