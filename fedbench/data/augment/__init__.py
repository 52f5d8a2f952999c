"""Augmentation of whole batches on their device.

Every image gets its own draws. They are made on the host, so that a seed augments alike on every
device and nothing is ever read back from one.
"""
