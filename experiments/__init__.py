"""The shipped experiments. Installed, this folder is the package `fscil_experiments`."""
