"""Readers of images and other arrays: the built-in sets, folders and .npz files. `formats` lists the file types."""
