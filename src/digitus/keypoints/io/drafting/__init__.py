"""`digitus robot`: a first robot.toml, from a URDF and a log. Whatever is a guess is told as one."""
