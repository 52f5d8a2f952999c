"""From a table of images and labels, as people and public datasets write it, to a dataset."""
