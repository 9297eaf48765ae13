"""The models on photographs: ours, a probe on any base, and DINOSAUR. They share a readout and baselines."""
