"""Planning and running a monitor's files and live cameras."""
