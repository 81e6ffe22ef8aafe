"""The YOLO and Darknet formats."""
