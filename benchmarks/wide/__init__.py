"""Every feature through every interface, at two sizes."""
