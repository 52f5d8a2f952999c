"""The processes that train runs, on this machine or on Ray. Only `ray_*` modules import Ray."""
