"""A Horovod-style distributed trainer. Import `halay.torch`, `halay.numpy` or `halay.spark`."""
