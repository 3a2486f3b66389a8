"""Times fscil-jax beside a PyTorch twin. Run it with `make bench`."""
