"""Reading and writing files, images and figures."""
