"""A worker made of several processes under torchrun."""
