"""What the operating system and the GPU's driver say of a job, from outside it."""
