"""The output folder: JSON and safetensors, changed only by atomic renames."""
