"""DINOSAUR (Seitzer et al. 2023): Slot Attention that reconstructs the features of a frozen backbone."""
